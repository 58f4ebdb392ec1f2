// The panel beside or under a conversation, in which a reviewer chooses a reply and writes a correction.
import { chooseTool, detachCall, fillFields, followReply, restoreCall } from "./call_fields.js";
import { shortcut } from "./keys.js";
import { showLists } from "./list_fields.js";

const FIELDS_BY_KEY = { r: "reason", n: "note", c: "correction", t: "tool" };
const VISIBLE_FIELDS = ":is(input, select, textarea):enabled:not([type=hidden], [hidden])";

function currentPanel() {
  return document.querySelector(".flagging .panel");
}

/** Return the reply that the form has chosen, or the conversation's only reply. */
function chosenReply(form) {
  const replies = [...form.parentElement.querySelectorAll("[data-turn]")];
  if (form.turn.hidden) return replies[0];
  return replies.find((reply) => reply.dataset.turn === form.turn.value);
}

/** Enable the JSON fields of the chosen reply only. */
function showJsonFields(form) {
  const turn = chosenReply(form)?.dataset.turn;
  for (const fieldset of form.querySelectorAll("[data-json-turn]")) {
    fieldset.disabled = fieldset.dataset.jsonTurn !== turn;
  }
}

/** Start an empty correction from the reply. It is selected, so that typing replaces it. */
function startFromReply(field) {
  if (field.value) return;
  field.value = chosenReply(field.form)?.querySelector("[data-text]").dataset.text ?? "";
  field.dataset.started = field.value;
  field.select();
}

/** Clear a correction that was started from a reply, and then not edited. */
function dropUneditedText(form) {
  if (form.correction.value === form.correction.dataset.started) form.correction.value = "";
}

function showChoice(form) {
  showJsonFields(form);
  dropUneditedText(form);
  if (form.tool) followReply(form, chosenReply(form));
  showLists(form);

  form.parentElement.querySelector(".chosen")?.classList.remove("chosen");
  if (!form.turn.value) return;

  const reply = chosenReply(form);
  reply.classList.add("chosen");
  reply.scrollIntoView({ block: "start" });
}

function isBesideConversation(form) {
  return getComputedStyle(form.parentElement).display === "grid";
}

/** Open the fields where they cover nothing, and scroll to a proposed first wrong reply. */
export function showConversation() {
  const form = currentPanel();
  if (form) {
    if (isBesideConversation(form)) form.querySelector(".more").open = true;
    showLists(form);
  }
  document.querySelector(".flagging .message.proposed")?.scrollIntoView({ block: "start" });
}

/** Choose a later or an earlier reply. Option 0 is the whole conversation, and is passed over. */
function moveChoice(form, step) {
  const lastIndex = form.turn.options.length - 1;
  if (lastIndex) {
    const index = form.turn.selectedIndex + step;
    form.turn.selectedIndex = Math.min(lastIndex, Math.max(1, index));
  }
  showChoice(form);
}

/** Put back what was typed, given as {name: value}. */
export function restore(form, typed) {
  // The first pass chooses the reply and the tool, and the second reaches the fields of those.
  fillFields(form, typed);
  showJsonFields(form);
  if (form.tool) restoreCall(form, chosenReply(form), typed);
  fillFields(form, typed);

  const hasDetails = Object.values(FIELDS_BY_KEY).some((name) => typed[name]);
  if (hasDetails || firstJsonField(form)) form.querySelector(".more").open = true;
  showChoice(form);
}

function firstJsonField(form) {
  return form.querySelector(`[data-json-turn] ${VISIBLE_FIELDS}`);
}

function openField(form, name) {
  const jsonField = name === "correction" ? firstJsonField(form) : null;
  const field = jsonField ?? form.elements[name];
  if (!field) return;

  form.querySelector(".more").open = true;
  if (name === "tool" && !field.value) {
    field.value = chosenReply(form)?.querySelector(".tool")?.dataset.tool ?? "";
    onToolChosen(form);
  }
  field.focus();
}

function onToolChosen(form) {
  if (form.tool.value) dropUneditedText(form);
  chooseTool(form, chosenReply(form));
}

document.addEventListener("keydown", (event) => {
  const form = currentPanel();
  const key = shortcut(event);
  if (!form || !key) return;

  const question = form.querySelector(".asking");
  if (key === "j") {
    moveChoice(form, 1);
  } else if (key === "k") {
    moveChoice(form, -1);
  } else if (Object.hasOwn(FIELDS_BY_KEY, key)) {
    openField(form, FIELDS_BY_KEY[key]);
  } else if (key === "w" || key === "escape") {
    form.turn.value = "";
    if (key === "escape") question.hidden = true;
    showChoice(form);
  } else if (key === "enter" && !question.hidden && !event.target.matches("a, summary, button")) {
    form.querySelector("[value=bad]").click();
  } else {
    return;
  }
  event.preventDefault();
});

document.addEventListener("focusin", ({ target }) => {
  if (target.name === "correction") startFromReply(target);
});

// The first edit of a text correction takes the place of a call that was chosen before it.
document.addEventListener("beforeinput", ({ target }) => {
  if (target.name !== "correction" || !target.form.tool) return;
  if (!target.value || target.value === target.dataset.started) detachCall(target.form);
});

/** Scroll to the question of the chosen reply, if the opened panel has covered it. */
function uncoverQuestion({ target }) {
  if (!target.matches(".panel .more[open]")) return;

  const form = target.closest(".panel");
  if (isBesideConversation(form)) return;
  let question = chosenReply(form);
  while (question && !question.matches(".message.user")) question = question.previousElementSibling;
  if (question && question.getBoundingClientRect().bottom > form.getBoundingClientRect().top) {
    question.scrollIntoView({ block: "start" });
  }
}

// This event does not bubble.
document.addEventListener("toggle", uncoverQuestion, { capture: true });

document.addEventListener("change", ({ target }) => {
  if (target.name === "turn") showChoice(target.form);
  if (target.name === "tool") onToolChosen(target.form);
});

/** Hold back a bad verdict that names no reply, once, to ask which reply went wrong. */
function askWhichReply(event) {
  const form = event.target;
  if (form !== currentPanel()) return;

  const question = form.querySelector(".asking");
  const isBad = event.submitter?.value === "bad";
  if (isBad && form.turn.options.length > 1 && !form.turn.value && question.hidden) {
    event.preventDefault();
    question.hidden = false;
    moveChoice(form, 1);
  } else {
    question.hidden = true;
  }
}

// This runs in the capture phase, so that desk.js sees whether it has held the answer back.
document.addEventListener("submit", askWhichReply, { capture: true });

showConversation();
const typedJson = document.getElementById("typed");
if (typedJson) restore(currentPanel(), JSON.parse(typedJson.textContent));
