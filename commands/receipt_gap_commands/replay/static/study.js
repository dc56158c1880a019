// The server draws everything. This only keeps old figures from standing under new controls.

const form = document.getElementById("choice");

function showStale(isStale) {
  document.body.classList.toggle("stale", isStale);
}

form.oninput = ({ target }) => {
  const shown = document.querySelector("body:not(.stale) main")?.dataset.job ?? "";
  showStale(true);
  // A job's number means nothing in another world.
  if (!["job", "sender"].includes(target.name)) form.elements.job.value = "";
  if (target.name !== "sender") return;
  form.elements.job.value ||= shown; // the two views rank jobs differently
  form.requestSubmit();
};
window.onpageshow = ({ persisted }) => {
  if (!persisted) return;
  form.reset();
  showStale(false);
};
