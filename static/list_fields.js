// Edits a list as rows. Its JSON stays in a hidden textarea, which is what the form sends.

const MAX_CELLS = 500;
// The column of a list whose items are not objects.
const WHOLE_ITEM = "";

// By textarea, its editor and the JSON that the editor shows.
const editors = new WeakMap();

function isObject(value) {
  return value !== null && typeof value === "object" && !Array.isArray(value);
}

/** Return the list that a text holds, or null if rows could not give it back exactly. */
function parseList(text) {
  let isExact = true;
  try {
    const list = JSON.parse(text || "[]", (_, value) => {
      if (Number.isInteger(value) && !Number.isSafeInteger(value)) isExact = false;
      return value;
    });
    return isExact && Array.isArray(list) ? list : null;
  } catch {
    return null;
  }
}

/** Return an item's values, by column. */
function cellsOf(item) {
  return new Map(isObject(item) ? Object.entries(item) : [[WHOLE_ITEM, item]]);
}

/** Return the columns that the server knows, and any others that the rows have. */
function columnsOf(textarea, rows) {
  const known = JSON.parse(textarea.dataset.columns);
  const columns = new Map(known.map((column) => [column.name, column]));
  for (const [name, value] of rows.flatMap((row) => [...row])) {
    const kind = typeof value === "string" ? "string" : "";
    if (!columns.has(name)) columns.set(name, { name, kind, options: [] });
  }
  return columns.size ? [...columns.values()] : [{ name: WHOLE_ITEM, kind: "", options: [] }];
}

function asText(value) {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

/** Return the JSON for what was typed in a cell. Valid JSON is kept as it is, so no digit is lost. */
function typedJson(text, column) {
  if (column.kind !== "string") {
    try {
      JSON.parse(text);
      return text;
    } catch {
      // It is plain text.
    }
  }
  return JSON.stringify(text);
}

function createButton(text, onClick) {
  const button = document.createElement("button");
  button.type = "button";
  button.textContent = text;
  button.addEventListener("click", onClick);
  return button;
}

/** Make a cell. Its `data-json` is its value, and is empty if the item lacks this field. */
function createCell(column, value, listName) {
  const text = asText(value);
  const control = document.createElement(column.options.length ? "select" : "textarea");
  if (column.options.length) {
    const options = new Set(["", ...column.options, text]);
    control.append(...[...options].map((option) => new Option(option)));
  } else {
    control.rows = 1;
  }
  control.value = text;
  control.dataset.column = column.name;
  control.dataset.json = JSON.stringify(value) ?? "";
  if (column.name === WHOLE_ITEM) control.ariaLabel = `An item of ${listName}`;
  control.addEventListener("input", () => {
    const typed = control.value.trim();
    control.dataset.json = typed && typedJson(typed, column);
  });

  const label = document.createElement("label");
  label.append(column.name, control);
  return label;
}

/** Return a row's JSON, or an empty string if nothing is filled in. */
function rowJson(row) {
  const cells = [...row.querySelectorAll("[data-column]")].map((control) => control.dataset);
  const filled = cells.filter((cell) => cell.json);
  if (!filled.length) return "";
  if (filled[0].column === WHOLE_ITEM) return filled[0].json;
  return `{${filled.map((cell) => `${JSON.stringify(cell.column)}: ${cell.json}`).join(", ")}}`;
}

function createEditor(textarea, columns, rows) {
  const listName = textarea.name.replace(/^\w+\./, "");
  const editor = document.createElement("div");
  editor.className = "list";
  editor.role = "group";
  editor.ariaLabel = `Items of ${listName}`;

  function save() {
    const items = [...editor.querySelectorAll(".row")].map(rowJson).filter(Boolean);
    textarea.value = `[${items.join(", ")}]`;
    editors.get(textarea).json = textarea.value;
  }

  function createRow(cells) {
    const row = document.createElement("div");
    row.className = "row";
    const removeButton = createButton("Remove", () => {
      row.remove();
      save();
      addButton.focus();
    });
    removeButton.className = "quiet";
    row.append(...columns.map((column) => createCell(column, cells.get(column.name), listName)));
    row.append(removeButton);
    return row;
  }

  const addButton = createButton("Add an item", () => {
    const row = createRow(new Map());
    addButton.before(row);
    row.querySelector("[data-column]").focus();
  });
  const jsonButton = createButton("Edit as JSON", () => {
    editor.remove();
    textarea.hidden = false;
    textarea.focus();
  });
  jsonButton.className = "quiet";

  editor.append(...rows.map(createRow), addButton, jsonButton);
  editor.addEventListener("input", save);
  return editor;
}

/** Return an editor for the textarea's list, or null if it can only be edited as JSON. */
function editorFor(textarea) {
  const items = parseList(textarea.value);
  if (!items) return null;

  const rows = items.map(cellsOf);
  const columns = columnsOf(textarea, rows);
  const isMixed = columns.length > 1 && columns.some((column) => column.name === WHOLE_ITEM);
  const hasEmptyItem = rows.some((row) => !row.size);
  if (isMixed || hasEmptyItem || rows.length * columns.length > MAX_CELLS) return null;
  return createEditor(textarea, columns, rows);
}

/** Give each of the form's enabled lists an editor that shows its current value. */
export function showLists(form) {
  for (const textarea of form.querySelectorAll("[data-columns]:enabled")) {
    const shown = editors.get(textarea);
    if (shown?.json === textarea.value) continue;

    shown?.editor?.remove();
    const editor = editorFor(textarea);
    editors.set(textarea, { editor, json: textarea.value });
    textarea.hidden = Boolean(editor);
    if (editor) textarea.closest("label").after(editor);
  }
}
