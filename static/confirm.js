// Asks before a form is sent, if it or its pressed button has a question as its data-confirm.
// This script is not deferred, so that no button can be pressed before it runs.

function isRefused(question) {
  return Boolean(question) && !window.confirm(question);
}

// This runs in the capture phase, so that it can keep the form from htmx and other scripts.
window.addEventListener(
  "submit",
  (event) => {
    if (isRefused(event.submitter?.dataset.confirm ?? event.target.dataset.confirm)) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  },
  { capture: true },
);

// A button with its own hx-post sends its request without submitting a form.
window.addEventListener("htmx:confirm", (event) => {
  if (event.target.matches("form")) return;
  if (isRefused(event.target.dataset.confirm)) event.preventDefault();
});
