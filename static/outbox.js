// Answers on their way to the server, in order. They are kept in the browser until it has them.

export async function post(url, fields) {
  const token = document.querySelector("#desk > [name=csrfmiddlewaretoken]").value;
  const body = new URLSearchParams(fields);
  body.set("csrfmiddlewaretoken", token);
  const response = await fetch(url, { method: "POST", body, signal: AbortSignal.timeout(30_000) });
  if (response.redirected || response.status === 403) throw new Error("You are signed out: load the page again.");
  if (response.status >= 500) throw new Error(`The server answered ${response.status}.`);
  return response;
}

export class Outbox {
  #sending = null;

  /** `settled(letter, reply)` is told of each one that the server took or refused. */
  constructor(name, settled) {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(`${name} `)).sort();
    Object.assign(this, { name, settled, letters: keys.map((key) => JSON.parse(localStorage.getItem(key))) });
  }

  add(letter) {
    // A key each, so that two tabs do not overwrite each other's.
    const key = `${this.name} ${Date.now()} ${Math.random()}`;
    this.letters.push({ ...letter, key });
    localStorage.setItem(key, JSON.stringify(this.letters.at(-1)));
  }

  /** Rejects at the first that cannot be delivered, which then stays first. */
  flush() {
    return (this.#sending ??= this.#send().finally(() => (this.#sending = null)));
  }

  async #send() {
    while (this.letters.length) {
      const [letter] = this.letters;
      const reply = await (await post(letter.url, letter.fields)).json();
      this.letters.shift();
      localStorage.removeItem(letter.key);
      this.settled(letter, reply);
    }
  }
}
