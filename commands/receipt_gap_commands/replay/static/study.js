// The server draws everything. This only keeps old figures from standing under new controls.

const form = document.getElementById("choice");

function showStale(isStale) {
  document.getElementById("changed").hidden = !isStale;
  for (const main of document.querySelectorAll("main")) main.hidden = isStale;
}

form.oninput = ({ target }) => {
  showStale(true);
  // A job's number means nothing in another world.
  if (!["job", "sender"].includes(target.name)) form.elements.job.value = "";
  if (target.name === "sender") form.requestSubmit();
};
window.onpageshow = ({ persisted }) => {
  if (!persisted) return;
  form.reset();
  showStale(false);
};
