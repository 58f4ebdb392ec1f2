// The page of a review queue. It loads the next items ahead, and saves answers in the background.
import { restore, showConversation } from "./flagging.js";
import { Outbox, post } from "./outbox.js";

const ITEMS_AHEAD = 2;
const RETRY_MS = 5000;

const desk = document.getElementById("desk");
const itemSlot = document.getElementById("item");
const failureNotice = document.getElementById("failure");
const undoButton = document.getElementById("undo");

// The first of the waiting items is on screen.
const waitingItems = [];
const answeredItems = [];
// The refused answers to items that this page has not loaded yet, by item id.
const refusals = new Map();
const outbox = new Outbox(`tracewheel ${desk.dataset.owner}`, onReply);

let isLoading = false;
let isQueueExhausted = false;
let retryTimer = 0;
// Answers from before this page was loaded can be undone too.
let hasEarlierAnswers = Boolean(desk.dataset.hasAnswers) || outbox.answers.length > 0;
let isFetchingEarlierAnswer = false;

function render() {
  const currentItem = waitingItems[0] ?? null;
  if (itemSlot.firstElementChild !== currentItem) {
    itemSlot.replaceChildren(...waitingItems.slice(0, 1));
    window.scrollTo(0, 0);
    showConversation();
  }

  renderProgress();
  document.getElementById("empty").hidden = waitingItems.length > 0 || !isQueueExhausted;
  undoButton.disabled = isFetchingEarlierAnswer || !(answeredItems.length || hasEarlierAnswers);
}

function renderProgress() {
  const notSkipped = answeredItems.filter((item) => item.dataset.answer !== "skip");
  const answered = Number(desk.dataset.answered) + notSkipped.length;
  let left = waitingItems.length;
  if (!isQueueExhausted) {
    left = Math.max(left, Number(desk.dataset.left) - answeredItems.length);
  }

  document.getElementById("count").textContent = `${answered} answered, ${left} left`;
  const progress = desk.querySelector("progress");
  progress.max = answered + left || 1;
  progress.value = answered;
}

/** Show why the server refused an item's answer. With no error, hide that notice. */
function showRefusal(item, error) {
  const notice = item.querySelector("[role=alert]");
  notice.hidden = !error;
  notice.textContent = error;
}

/** Bring an item back with what was typed: at once, or when it is loaded again after a reload. */
function bringBack(itemId, fields, error) {
  const position = answeredItems.findIndex((item) => item.dataset.item === itemId);
  if (position < 0) {
    refusals.set(itemId, { error, fields });
    return;
  }

  const [item] = answeredItems.splice(position, 1);
  if (fields.action !== "skip") {
    waitingItems.unshift(item);
    showRefusal(item, error);
  }
}

function describeSavedAnswer(fields, judge) {
  const judgeSentence = judge ? ` The judge said ${judge.verdict}. ${judge.note}` : "";
  if (fields.accept) return `Accepted: that reply is flagged bad.${judgeSentence}`;
  if (fields.verdict) return `Flagged ${fields.verdict}.${judgeSentence}`;
  return fields.action === "undo" ? "Undone." : "Skipped.";
}

/** Tell the reviewer whether the server has taken an answer. */
function onReply(answer, reply) {
  const status = document.getElementById("last");
  if (reply.error) {
    bringBack(answer.item, answer.fields, reply.error);
    status.textContent = `An answer was not saved. ${reply.error}`;
  } else {
    status.textContent = describeSavedAnswer(answer.fields, reply.judge);
  }
  render();
}

/** Ask for the next item, naming those that this page holds so that it gets another. */
function requestNextItem() {
  const waitingIds = waitingItems.map((item) => item.dataset.item);
  const unsavedIds = outbox.answers.map((answer) => answer.item);
  const fields = [...waitingIds, ...unsavedIds].map((id) => ["in_hand", id]);
  return post(desk.dataset.next, fields);
}

function isLoaded(itemId) {
  return [...waitingItems, ...answeredItems].some((item) => item.dataset.item === itemId);
}

function parseItem(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  return document.adoptNode(page.querySelector("article"));
}

async function loadItems() {
  if (isLoading) return;
  isLoading = true;
  try {
    while (waitingItems.length <= ITEMS_AHEAD) {
      const response = await requestNextItem();
      isQueueExhausted = response.status !== 200;
      if (isQueueExhausted) break;

      const item = parseItem(await response.text());
      if (isLoaded(item.dataset.item)) break;
      waitingItems.push(item);

      const refusal = refusals.get(item.dataset.item);
      if (refusal) restore(item.querySelector(".panel"), refusal.fields);
      showRefusal(item, refusal?.error);
      render();
    }
  } finally {
    isLoading = false;
    render();
  }
}

function describeFailure() {
  const count = outbox.answers.length;
  if (!count) return "The next item could not be loaded.";
  const noun = count > 1 ? "answers" : "answer";
  return `Not saved yet: ${count} ${noun}, kept in this browser.`;
}

/** Send the unsaved answers and load more items. After a failure, try again later. */
async function sync() {
  clearTimeout(retryTimer);
  try {
    await Promise.all([outbox.flush(), loadItems()]);
    failureNotice.hidden = true;
  } catch (error) {
    failureNotice.firstElementChild.textContent = `${describeFailure()} ${error.message}`;
    failureNotice.hidden = false;
    retryTimer = setTimeout(sync, RETRY_MS);
  }
}

function sendAnswer(item, fields) {
  const url = item.querySelector(".panel").getAttribute("action");
  outbox.add({ item: item.dataset.item, url, fields });
  render();
  sync();
}

itemSlot.addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  event.preventDefault();

  const item = waitingItems.shift();
  item.dataset.answer = event.submitter.value;
  showRefusal(item, "");
  answeredItems.push(item);
  const formData = new FormData(event.target, event.submitter);
  sendAnswer(item, Object.fromEntries(formData));
});

/** Show another page of the item's conversation. The reason and the note that were typed stay. */
async function turnPage(url) {
  const item = waitingItems[0];
  try {
    const response = await fetch(url);
    if (!response.ok || response.redirected) throw new Error(response.statusText);
    const turned = parseItem(await response.text());
    if (waitingItems[0] !== item) return;

    const { reason, note } = item.querySelector(".panel");
    waitingItems[0] = turned;
    render();
    restore(turned.querySelector(".panel"), { reason: reason.value, note: note.value });
  } catch {
    showRefusal(item, "That page of the conversation could not be loaded: try again.");
  }
}

itemSlot.addEventListener("click", (event) => {
  const link = event.target.closest(".pager a");
  if (!link) return;
  event.preventDefault();
  turnPage(link.href);
});

// The next item's button comes under the pointer at once, and a double click must not answer it.
itemSlot.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

function undo(item) {
  waitingItems.unshift(item);
  sendAnswer(item, { action: "undo" });
}

/** Undo the latest answer that the server has, once it has all that were given. */
async function undoEarlierAnswer() {
  const status = document.getElementById("last");
  isFetchingEarlierAnswer = true;
  render();
  try {
    await outbox.flush();
    const response = await fetch(desk.dataset.latest);
    if (!response.ok || response.redirected) throw new Error(response.statusText);

    hasEarlierAnswers = response.status === 200;
    if (hasEarlierAnswers) {
      desk.dataset.answered = Math.max(0, desk.dataset.answered - 1);
      desk.dataset.left = Number(desk.dataset.left) + 1;
      undo(parseItem(await response.text()));
    } else {
      status.textContent = "You have no earlier answer in this queue.";
    }
  } catch {
    status.textContent = "Your last answer could not be loaded: try again.";
  }
  isFetchingEarlierAnswer = false;
  render();
}

undoButton.addEventListener("click", () => {
  if (answeredItems.length) {
    undo(answeredItems.pop());
  } else {
    undoEarlierAnswer();
  }
});

document.getElementById("retry").addEventListener("click", sync);

window.addEventListener("beforeunload", (event) => {
  if (outbox.answers.length) event.preventDefault();
});

// Answers from an earlier visit go first. If they fail, `sync` tries again and says so.
outbox
  .flush()
  .catch(() => {})
  .then(sync);
