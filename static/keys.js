// One-key shortcuts. A key presses the button that has it as its data-key.

/** Return the key in lower case, or null if it is meant for a field or for the browser. */
export function shortcut(event) {
  const isTyping = event.target.matches("textarea, input, select:not([name=turn])");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return null;
  return event.key.toLowerCase();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") event.target.blur();

  const key = shortcut(event);
  const buttons = [...document.querySelectorAll("[data-key]")];
  const button = buttons.find((element) => element.dataset.key === key);
  if (!button) return;

  event.preventDefault();
  // A key that is held down must not flag a whole queue.
  if (!event.repeat) button.click();
});
