// The Copy buttons. Each copies the text of the element whose id is its data-copy.

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;

  const snippet = document.getElementById(target.dataset.copy);
  // Without HTTPS a browser has no clipboard, so the text is also selected.
  getSelection().selectAllChildren(snippet);
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(snippet.textContent);
    target.textContent = "Copied";
  }
});
