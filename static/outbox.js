// Sends a reviewer's answers to the server in order, and keeps each in the browser until then.

const TIMEOUT_MS = 30_000;

/** Post a form's fields. Throw if the reviewer is signed out or the server fails. */
export async function post(url, fields) {
  const token = document.querySelector("#desk > [name=csrfmiddlewaretoken]").value;
  const body = new URLSearchParams(fields);
  body.set("csrfmiddlewaretoken", token);

  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(url, { method: "POST", body, signal });
  if (response.redirected || response.status === 403) {
    throw new Error("You are signed out: load the page again.");
  }
  if (response.status >= 500) {
    throw new Error(`The server answered ${response.status}.`);
  }
  return response;
}

export class Outbox {
  #sending = null;

  /** `onReply(answer, reply)` is called for each answer that the server takes or refuses. */
  constructor(name, onReply) {
    this.name = name;
    this.onReply = onReply;

    const keys = Object.keys(localStorage).filter((key) => key.startsWith(`${name} `));
    keys.sort();
    this.answers = keys.map((key) => JSON.parse(localStorage.getItem(key)));
  }

  add(answer) {
    // Each answer has a key of its own, so that two tabs do not overwrite each other's.
    const key = `${this.name} ${Date.now()} ${Math.random()}`;
    const storedAnswer = { ...answer, key };
    this.answers.push(storedAnswer);
    localStorage.setItem(key, JSON.stringify(storedAnswer));
  }

  /** Send every answer. Reject at the first that cannot be delivered, which then stays first. */
  flush() {
    this.#sending ??= this.#sendAll().finally(() => {
      this.#sending = null;
    });
    return this.#sending;
  }

  async #sendAll() {
    while (this.answers.length) {
      const answer = this.answers[0];
      const response = await post(answer.url, answer.fields);
      const reply = await response.json();

      this.answers.shift();
      localStorage.removeItem(answer.key);
      this.onReply(answer, reply);
    }
  }
}
