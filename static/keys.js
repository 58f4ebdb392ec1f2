// One-key shortcuts. A key presses the button that has it as its data-key.

/** The key in lower case, or null while it is meant for a field or for the browser. */
export function shortcut(event) {
  const typing = event.target.matches("textarea, input, select:not([name=turn])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return null;
  return event.key.toLowerCase();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") event.target.blur();
  const key = shortcut(event);
  const button = [...document.querySelectorAll("[data-key]")].find((it) => it.dataset.key === key);
  if (!button) return;
  event.preventDefault();
  // A key that is held down must not flag a whole queue.
  if (!event.repeat) button.click();
});
