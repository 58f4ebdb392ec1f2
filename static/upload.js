// Shows an upload's progress, and its failure.

const form = document.getElementById("upload");

form.addEventListener("htmx:xhr:progress", ({ detail }) => {
  const progress = form.querySelector("progress");
  progress.hidden = false;
  progress.value = detail.loaded;
  progress.max = detail.total;
});

form.addEventListener("htmx:afterRequest", ({ detail }) => {
  form.querySelector("[role=alert]").hidden = Boolean(detail.successful);
});
