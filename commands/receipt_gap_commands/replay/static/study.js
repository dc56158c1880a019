// The server draws everything. This keeps old figures from standing under new controls, and says
// when a new page is on its way.

const form = document.getElementById("choice");
const main = document.querySelector("main");
const { setting, policy, seed, job, sender } = form.elements;
const { classList } = document.body;

const valueOf = (field) => (field.type === "checkbox" ? field.checked : field.value);
const shown = new Map();
const isChanged = (...fields) => fields.some((field) => valueOf(field) !== shown.get(field));
const isStale = () => isChanged(setting, policy, seed, job, sender);
let typedJob = "";

// Going back can restore what was typed, so the form is first put back to what the page shows.
function start() {
  form.reset();
  for (const field of form.elements) shown.set(field, valueOf(field));
  typedJob = "";
  classList.remove("stale", "working");
}

form.oninput = ({ target }) => {
  if (target === job) typedJob = job.value.trim();
  if ([setting, policy, seed].includes(target)) {
    // A job's number means nothing in another world.
    job.value = isChanged(setting, policy, seed) ? "" : job.defaultValue;
    typedJob = "";
  }
  // The two views rank jobs differently, so the one on show is named.
  if (target === sender && !isChanged(setting, policy, seed, job)) job.value = main?.dataset.job ?? job.value;
  classList.toggle("stale", isStale());
  if (target === sender) form.requestSubmit();
};

form.onsubmit = (event) => {
  event.preventDefault();
  if (main && !isStale()) {
    if (job.value) document.getElementById("job").scrollIntoView();
    return;
  }
  const query = new URLSearchParams(new FormData(form));
  if (isChanged(setting)) query.delete("world-hash");
  classList.add("working");
  // A browser fetches nothing for an address that differs only after the #.
  if (`?${query}` === location.search) location.reload();
  else location.assign(`?${query}${typedJob && "#job"}`);
};

main?.addEventListener("click", ({ target, ctrlKey, metaKey, shiftKey }) => {
  const link = target.closest("a:not([download])");
  if (link && link.search !== location.search && !(ctrlKey || metaKey || shiftKey)) classList.add("working");
});

window.onpageshow = ({ persisted }) => persisted && start();
start();
// A link that is copied from the address bar then names its world, too.
if (main?.dataset.link) history.replaceState(null, "", main.dataset.link + location.hash);
