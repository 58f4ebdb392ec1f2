// The Copy buttons. Without HTTPS a browser has no clipboard, so the text is also selected.
document.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return;
  const snippet = document.getElementById(target.dataset.copy);
  getSelection().selectAllChildren(snippet);
  await navigator.clipboard?.writeText(snippet.textContent);
  if (navigator.clipboard) target.textContent = "Copied";
});
