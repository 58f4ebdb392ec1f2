// The panel under a conversation: choosing a reply, and writing a correction.
import { shortcut } from "./keys.js";

const FIELDS = { r: "reason", n: "note", c: "correction", t: "tool" };
const panel = () => document.querySelector(".flagging .panel");
const replyOf = (form) => {
  const replies = [...form.parentElement.querySelectorAll("[data-turn]")];
  return replies.length === 1 ? replies[0] : replies.find((it) => it.dataset.turn === form.turn.value);
};

function showChoice(form) {
  form.parentElement.querySelector(".chosen")?.classList.remove("chosen");
  if (!form.turn.value) return;
  replyOf(form).classList.add("chosen");
  replyOf(form).scrollIntoView({ block: "start" });
}

/** Scrolls to the reply that a model has proposed as the first wrong one, if there is one. */
export function showProposal() {
  document.querySelector(".flagging .message.proposed")?.scrollIntoView({ block: "start" });
}

function move(form, step) {
  const last = form.turn.options.length - 1;
  if (last) form.turn.selectedIndex = Math.min(last, Math.max(1, form.turn.selectedIndex + step));
  showChoice(form);
}

function showArguments(form) {
  for (const fields of form.querySelectorAll("[data-for]")) fields.disabled = fields.dataset.for !== form.tool.value;
}

function fill(form, values) {
  for (const field of form.querySelectorAll(":is(input, select, textarea):enabled:not([type=hidden])")) {
    if (Object.hasOwn(values, field.name)) field.value = values[field.name];
  }
}

/** Starts from the call that the reply made, since most corrections change one argument. */
function startFromTheCall(form) {
  showArguments(form);
  const made = [...(replyOf(form)?.querySelectorAll(".tool") ?? [])].find((it) => it.dataset.tool === form.tool.value);
  const given = Object.entries(JSON.parse(made?.dataset.arguments ?? "{}"));
  fill(form, Object.fromEntries(given.map(([name, value]) => [`argument.${name}`, value])));
}

/** Puts back what was typed, given as {name: value}. */
export function restore(form, typed) {
  fill(form, typed);
  if (form.tool) showArguments(form);
  fill(form, typed);
  form.querySelector(".more").open = Object.values(FIELDS).some((name) => typed[name]);
  showChoice(form);
}

function open(form, name) {
  const field = form.elements[name];
  if (!field) return;
  form.querySelector(".more").open = true;
  if (name === "tool" && !field.value) {
    field.value = replyOf(form)?.querySelector(".tool")?.dataset.tool ?? "";
    startFromTheCall(form);
  }
  field.focus();
}

document.addEventListener("keydown", (event) => {
  const [form, key] = [panel(), shortcut(event)];
  if (!form || !key) return;
  const asking = form.querySelector(".asking");
  if (key === "j" || key === "k") move(form, key === "j" ? 1 : -1);
  else if (Object.hasOwn(FIELDS, key)) open(form, FIELDS[key]);
  else if (key === "w" || key === "escape") {
    form.turn.value = "";
    asking.hidden ||= key === "escape";
    showChoice(form);
  } else if (key === "enter" && !asking.hidden && !event.target.matches("a, summary, button")) {
    form.querySelector("[value=bad]").click();
  } else return;
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.name === "turn") showChoice(target.form);
  if (target.name === "tool") startFromTheCall(target.form);
});

// In the capture phase, so that the desk sees whether this has held the answer back.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form !== panel()) return;
  const asking = form.querySelector(".asking");
  if (event.submitter?.value === "bad" && form.turn.options.length > 1 && !form.turn.value && asking.hidden) {
    event.preventDefault();
    asking.hidden = false;
    move(form, 1);
  } else asking.hidden = true;
}, true);

const typed = document.getElementById("typed");
if (typed) restore(panel(), JSON.parse(typed.textContent));
else showProposal();
