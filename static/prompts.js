// Loads a candidate's prompt as soon as it is chosen, unless that would discard an edit.
const chooser = document.getElementById("based-on");
const editor = document.getElementById("id_system_prompt");

chooser.addEventListener("change", () => {
  const isEdited = editor.value !== editor.defaultValue || "unsaved" in chooser.dataset;
  if (!isEdited) {
    chooser.submit();
  }
});
