// A review queue. The next items are loaded ahead, and answers are saved behind the reviewer.
import { restore, showProposal } from "./flagging.js";
import { Outbox, post } from "./outbox.js";

const AHEAD = 2;
const RETRY_MS = 5000;
const [desk, slot, failure, undo] = ["desk", "item", "failure", "undo"].map((id) => document.getElementById(id));
const hand = []; // The first is on screen.
const past = [];
const refusals = new Map();
const outbox = new Outbox(`tracewheel ${desk.dataset.owner}`, settled);
let [loading, exhausted, retry] = [false, false, 0];

function render() {
  if (slot.firstElementChild !== (hand[0] ?? null)) {
    slot.replaceChildren(...hand.slice(0, 1));
    window.scrollTo(0, 0);
    showProposal();
  }
  const done = past.filter((it) => it.dataset.answer !== "skip").length;
  const left = exhausted ? hand.length : Math.max(hand.length, desk.dataset.left - past.length);
  const answered = Number(desk.dataset.answered) + done;
  document.getElementById("count").textContent = `${answered} answered, ${left} left`;
  Object.assign(desk.querySelector("progress"), { max: answered + left || 1, value: answered });
  document.getElementById("empty").hidden = hand.length > 0 || !exhausted;
  undo.disabled = !past.length;
}

function showRefusal(item, error) {
  Object.assign(item.querySelector("[role=alert]"), { hidden: !error, textContent: error });
}

function settled({ item: id, fields }, { error, judge }) {
  const last = document.getElementById("last");
  if (error) {
    const at = past.findIndex((it) => it.dataset.item === id);
    // It comes back with its typing: at once, or when it is dealt again after a reload.
    if (at < 0) refusals.set(id, { error, fields });
    else hand.unshift(...past.splice(at, 1));
    if (at >= 0 && fields.action === "skip") hand.shift();
    else if (at >= 0) showRefusal(hand[0], error);
    last.textContent = `An answer was not saved. ${error}`;
  } else if (fields.verdict || fields.accept) {
    const judged = judge ? ` The judge said ${judge.verdict}. ${judge.note}` : "";
    last.textContent = (fields.accept ? "Accepted: that reply is flagged bad." : `Flagged ${fields.verdict}.`) + judged;
  } else last.textContent = fields.action === "undo" ? "Undone." : "Skipped.";
  render();
}

async function load() {
  if (loading) return;
  loading = true;
  try {
    while (hand.length <= AHEAD) {
      const held = [...hand.map((it) => it.dataset.item), ...outbox.letters.map((it) => it.item)];
      const response = await post(desk.dataset.next, held.map((id) => ["in_hand", id]));
      if ((exhausted = response.status !== 200)) break;
      const item = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("article");
      if ([...hand, ...past].some((it) => it.dataset.item === item.dataset.item)) break;
      hand.push(document.adoptNode(item));
      const refused = refusals.get(item.dataset.item);
      if (refused) restore(item.querySelector(".panel"), refused.fields);
      showRefusal(item, refused?.error);
      render();
    }
  } finally {
    loading = false;
    render();
  }
}

async function sync() {
  clearTimeout(retry);
  try {
    await Promise.all([outbox.flush(), load()]);
    failure.hidden = true;
  } catch (error) {
    const count = outbox.letters.length;
    const kept = `Not saved yet: ${count} ${count > 1 ? "answers" : "answer"}, kept in this browser.`;
    failure.firstElementChild.textContent = `${count ? kept : "The next item could not be loaded."} ${error.message}`;
    failure.hidden = false;
    retry = setTimeout(sync, RETRY_MS);
  }
}

function send(item, fields) {
  const url = item.querySelector(".panel").getAttribute("action");
  outbox.add({ item: item.dataset.item, url, fields });
  render();
  sync();
}

slot.addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  event.preventDefault();
  const item = hand.shift();
  item.dataset.answer = event.submitter.value;
  showRefusal(item, "");
  past.push(item);
  send(item, Object.fromEntries(new FormData(event.target, event.submitter)));
});

// The next item's button comes under the pointer at once, and a double click must not answer it.
slot.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

undo.addEventListener("click", () => {
  hand.unshift(past.pop());
  send(hand[0], { action: "undo" });
});
document.getElementById("retry").addEventListener("click", sync);
window.addEventListener("beforeunload", (event) => outbox.letters.length && event.preventDefault());

outbox.flush().catch(() => {}).then(sync);
