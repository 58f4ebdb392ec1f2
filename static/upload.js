// Shows an upload's progress, and its failure.
const form = document.getElementById("upload");

form.addEventListener("htmx:xhr:progress", ({ detail }) => {
  Object.assign(form.querySelector("progress"), { hidden: false, value: detail.loaded, max: detail.total });
});
form.addEventListener("htmx:afterRequest", ({ detail }) => {
  form.querySelector("[role=alert]").hidden = Boolean(detail.successful);
});
