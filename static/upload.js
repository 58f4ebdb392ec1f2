// Shows an upload's progress, and its failure.

const form = document.getElementById("upload");

form.addEventListener("htmx:xhr:progress", ({ detail }) => {
  const progress = form.querySelector("progress");
  progress.hidden = false;
  progress.value = detail.loaded;
  progress.max = detail.total;
});

const notice = form.querySelector("[role=alert]");
const usualText = notice.textContent;

form.addEventListener("htmx:afterRequest", ({ detail }) => {
  // Our own 503 gives its cause as plain text. A proxy's is a page.
  const type = detail.xhr.getResponseHeader("Content-Type") ?? "";
  const hasCause = detail.xhr.status === 503 && type.startsWith("text/plain");
  notice.textContent = hasCause ? detail.xhr.responseText : usualText;
  notice.hidden = Boolean(detail.successful);
  form.querySelector("progress").hidden = !detail.successful;
});
