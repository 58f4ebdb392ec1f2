// The panel's fields for a corrected tool call. A call belongs to the reply for which it was chosen.
import { showLists } from "./list_fields.js";

const EDITABLE_FIELDS = ":is(input, select, textarea)[name]:enabled:not([type=hidden])";

// By form, the reply that its call corrects. A call that was chosen before any reply has none.
const replyOfCall = new WeakMap();
// By reply, the call that was typed for it before another reply was chosen.
const callsSetAside = new WeakMap();

/** Give the enabled fields these values, which are given as {name: value}. */
export function fillFields(form, values) {
  for (const field of form.querySelectorAll(EDITABLE_FIELDS)) {
    if (Object.hasOwn(values, field.name)) field.value = values[field.name];
  }
}

/** Enable the argument fields of the chosen tool only, and return them. */
function showArguments(form) {
  for (const fieldset of form.querySelectorAll("[data-for]")) {
    fieldset.disabled = fieldset.dataset.for !== form.tool.value;
  }
  form.querySelector(".detached").hidden = true;
  return [...form.querySelectorAll(`[data-for] ${EDITABLE_FIELDS}`)];
}

function recordedArguments(reply, tool) {
  const calls = [...(reply?.querySelectorAll(".tool") ?? [])];
  const call = calls.find((element) => element.dataset.tool === tool);
  const entries = Object.entries(JSON.parse(call?.dataset.arguments ?? "{}"));
  return Object.fromEntries(entries.map(([name, value]) => [`argument.${name}`, value]));
}

/** Show the chosen tool's fields. Empty ones start from the reply's own call of that tool. */
export function chooseTool(form, reply) {
  const fields = showArguments(form);
  if (fields.every((field) => !field.value)) {
    fillFields(form, recordedArguments(reply, form.tool.value));
  }
  replyOfCall.set(form, reply);
  showLists(form);
}

/** Put back a call that was typed for this reply, given as {name: value}. */
export function restoreCall(form, reply, typed) {
  form.tool.value = typed.tool ?? form.tool.value;
  showArguments(form);
  fillFields(form, typed);
  replyOfCall.set(form, reply);
}

/** Set aside the call of the reply that was chosen before, and bring back this reply's. */
export function followReply(form, reply) {
  const previousReply = replyOfCall.get(form);
  // A call that was typed before any reply was chosen goes along to whichever is.
  if (previousReply === reply || (!previousReply && form.tool.value)) return;

  if (previousReply) {
    const fields = [form.tool, ...showArguments(form)];
    const typed = Object.fromEntries(fields.map((field) => [field.name, field.value]));
    callsSetAside.set(previousReply, typed);
    form.tool.value = "";
    for (const field of form.querySelectorAll("[data-for] [name]")) field.value = "";
  }
  restoreCall(form, reply, callsSetAside.get(reply) ?? {});
}

/** Leave the call out of the correction, and say so. Its arguments return with its tool. */
export function detachCall(form) {
  if (!form.tool.value) return;
  form.tool.value = "";
  showArguments(form);
  form.querySelector(".detached").hidden = false;
}
