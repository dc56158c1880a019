// Draws the frames that the server sends. Nothing is simulated here.

const TICK_MS = 160;
const PATIENCE_MS = 8000;
const FLICKER_MS = 120; // an answer that comes sooner replaces the old one with no gap
const byId = (id) => document.getElementById(id);
const fields = [...byId("world").elements];
const panels = [...document.querySelectorAll(".panel")];
const slider = byId("time");

let world = null; // {query, text, runs}, and null whenever it would not match the controls
let tick = 0;
let wanted = 0; // the tick last chosen, which outlasts a shorter world; Infinity is the outcome
let timer = null;
let blanking = null;
let chosen = null; // {panel, job}

const lastTick = () => world.runs[0].frames.length - 1;
const senderOnly = () => byId("sender-only").checked;

function controlsQuery() {
  // The original's links have neither of these, so they appear only when changed.
  const isAdded = (field) => ["jobs", "horizon"].includes(field.name);
  const shown = fields.filter((field) => !isAdded(field) || field.value !== field.defaultValue);
  return new URLSearchParams(shown.map((field) => [field.name, field.value]));
}

// Returns a fetcher that drops an answer once a later question has been asked.
function latestOnly() {
  let asking = null;
  return async (url) => {
    asking?.abort();
    const mine = (asking = new AbortController());
    let answer;
    try {
      const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE_MS)]);
      const text = await (await fetch(url, { signal })).text();
      answer = { text, ...JSON.parse(text) };
    } catch {
      answer = { error: "The server does not answer. Is receipt-gap play still running?", canRetry: true };
    }
    return mine === asking ? answer : null;
  };
}
const fetchRun = latestOnly();
const fetchDiagram = latestOnly();

async function load(query = controlsQuery()) {
  const wasPlaying = Boolean(timer);
  forgetWorld();
  const answer = await fetchRun(`/run?${query}`);
  if (!answer) return;
  showError(answer);
  if (answer.error) return;
  clearTimeout(blanking);
  world = { query, ...answer };
  setReady(true);
  const { jobs, horizon } = world.runs[0].config;
  slider.max = lastTick();
  byId("drain").style.width = `${(100 * (lastTick() - horizon)) / lastTick()}%`;
  if (chosen?.job >= jobs) chosen = null;
  panels.forEach((panel) => makeTiles(panel, jobs));
  if (wasPlaying) play(wanted);
  draw();
  await loadDiagram();
}

function setReady(ready) {
  for (const id of ["play", "step", "replay", "outcome", "time", "link", "download"]) byId(id).disabled = !ready;
  if (ready) document.body.classList.remove("stale");
}

function forgetWorld() {
  world = null;
  pause();
  setReady(false);
  byId("status").textContent = "";
  byId("diagram").replaceChildren();
  clearTimeout(blanking);
  blanking = setTimeout(blank, FLICKER_MS);
}

function blank() {
  document.body.classList.add("stale");
  byId("clock").textContent = byId("error").hidden ? "Waiting for the server…" : "No world to show";
  for (const cell of document.querySelectorAll("[data-count]")) cell.textContent = "–";
  for (const tile of document.querySelectorAll(".tile")) {
    tile.className = "tile";
    tile.lastChild.textContent = "";
    tile.removeAttribute("aria-label");
  }
}

function showError({ error, canRetry }) {
  byId("error").hidden = !error;
  byId("error").firstChild.textContent = error ?? "";
  byId("retry").hidden = !canRetry;
  for (const field of fields) {
    const label = `${field.labels[0].textContent}: `;
    const problem = error?.startsWith(label) ? error.slice(label.length) : "";
    field.setAttribute("aria-invalid", Boolean(problem));
    Object.assign(byId(`${field.name}-problem`), { textContent: problem, hidden: !problem });
  }
  if (!error) return;
  forgetWorld();
  blank();
}

function makeTiles(panel, jobs) {
  const box = panel.querySelector(".tiles");
  if (box.children.length === jobs) return;
  const tiles = Array.from({ length: jobs }, (_, job) => {
    const tile = document.createElement("button");
    tile.append(document.createElement("b"), document.createElement("small"));
    tile.firstChild.textContent = job;
    tile.tabIndex = job ? -1 : 0; // one tab stop a panel; arrow keys do the rest
    tile.onclick = () => {
      if (!world) return;
      chosen = chosen?.panel === panel && chosen.job === job ? null : { panel, job };
      keepView();
      draw();
      loadDiagram().then(() => byId("job").scrollIntoView({ block: "nearest" }));
    };
    tile.onkeydown = (event) => {
      const across = tiles.filter((other) => other.offsetTop === tiles[0].offsetTop).length;
      const moves = { ArrowRight: job + 1, ArrowDown: job + across, ArrowLeft: job - 1, ArrowUp: job - across };
      const next = tiles[{ ...moves, Home: 0, End: jobs - 1 }[event.key]];
      if (!next) return;
      event.preventDefault();
      tiles.forEach((other) => (other.tabIndex = other === next ? 0 : -1));
      next.focus();
    };
    return tile;
  });
  box.replaceChildren(...tiles);
}

function seek(to) {
  wanted = to >= lastTick() ? Infinity : to;
  draw();
}

function draw() {
  tick = Math.min(wanted, lastTick());
  slider.value = tick;
  const { horizon } = world.runs[0].config;
  const phase = tick === lastTick() ? ": the outcome" : tick > horizon ? ": draining, no more sends" : "";
  byId("clock").textContent = `Tick ${tick} of ${lastTick()}${phase}`;
  slider.setAttribute("aria-valuetext", byId("clock").textContent);
  panels.forEach((panel, index) => drawPanel(panel, world.runs[index].frames));
  revealDiagram();
  if (tick === lastTick()) pause();
}

function drawPanel(panel, frames) {
  const frame = frames[tick];
  for (const cell of panel.querySelectorAll("[data-count]")) {
    const known = !senderOnly() || ["confirmed", "credits"].includes(cell.dataset.count);
    cell.textContent = known ? frame[cell.dataset.count] : "?";
  }
  const sends = frame.effects.map(() => 0);
  for (const { events } of frames.slice(0, tick + 1)) {
    for (const event of events) if (event.type === "send") sends[event.id] += 1;
  }
  [...panel.querySelector(".tiles").children].forEach((tile, job) => {
    const effects = senderOnly() ? 0 : frame.effects[job];
    const acked = frame.acked[job];
    tile.className = `tile ${["", "once"][effects] ?? "twice"} ${acked ? "acked" : ""}`;
    const mark = effects || (tick === lastTick() && !senderOnly()) ? `×${effects}` : "";
    tile.lastChild.textContent = senderOnly() && sends[job] ? `${sends[job]} sent` : mark;
    const truth = senderOnly() ? "" : `${effects} ${effects === 1 ? "effect" : "effects"}, `;
    const heard = acked ? "confirmed" : "not confirmed";
    tile.setAttribute("aria-label", `Job ${job}: ${truth}${sends[job]} sent, ${heard}`);
    tile.setAttribute("aria-pressed", chosen?.panel === panel && chosen.job === job);
  });
}

async function loadDiagram() {
  byId("job").hidden = !chosen;
  byId("diagram").replaceChildren(); // or a stalled server would leave another view standing
  if (!chosen || !world) return;
  const { panel, job } = chosen;
  const asked = world;
  byId("job-title").textContent = `Job ${job} under ${panel.ariaLabel}`;
  const view = senderOnly() ? "sender" : "all";
  const answer = await fetchDiagram(`/diagram/${view}/${panel.dataset.policy}/${job}?${world.query}`);
  if (!answer || world !== asked) return;
  if (answer.error) return showError(answer);
  byId("diagram").innerHTML = answer.svg;
  revealDiagram();
}

function revealDiagram() {
  for (const part of byId("diagram").querySelectorAll("[data-tick]")) {
    part.classList.toggle("future", Number(part.dataset.tick) > tick);
  }
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play(from) {
  pause();
  seek(from);
  timer = setInterval(() => seek(tick + 1), TICK_MS);
  byId("play").textContent = "Pause";
}

function jump(to) {
  pause();
  seek(to);
}

function setControls(values) {
  for (const field of fields) field.value = values[field.name] ?? field.defaultValue;
}

function changeControls(values) {
  setControls(values);
  followControls();
}

// The address always has the world on show. One that was opened or linked stays in the history.
function followControls() {
  history[history.state?.isDraft ? "replaceState" : "pushState"]({ isDraft: true }, "", address());
  load();
}

// The query holds the world, as in the original's links, and what follows the # holds the view.
function viewHash() {
  const view = new URLSearchParams(chosen ? { policy: chosen.panel.dataset.policy, job: chosen.job } : {});
  if (senderOnly()) view.set("sender", 1);
  return view.size ? `#${view}` : "";
}

const address = () => `?${controlsQuery()}${viewHash()}`;
const keepView = () => history.replaceState(history.state, "", location.pathname + location.search + viewHash());

function showView() {
  document.body.classList.toggle("sender-only", senderOnly());
  if (world) draw();
  loadDiagram();
}

async function openLink() {
  const query = new URLSearchParams(location.search);
  const view = new URLSearchParams(location.hash.slice(1));
  const panel = panels.find((each) => each.dataset.policy === view.get("policy")) ?? panels[0];
  chosen = view.has("job") || view.has("policy") ? { panel, job: parseInt(view.get("job")) || 0 } : null;
  byId("sender-only").checked = view.has("sender");
  document.body.classList.toggle("sender-only", senderOnly());
  setControls(Object.fromEntries(query));
  const opensAtJob = chosen && wanted === 0; // at tick 0, its diagram would be empty
  if (opensAtJob) wanted = Infinity;
  await load(query); // as written, so that the server sees a misspelt or repeated name
  if (opensAtJob) byId("job").scrollIntoView({ block: "nearest" });
}

byId("play").onclick = () => (timer ? pause() : play(tick === lastTick() ? 0 : tick));
byId("step").onclick = () => jump(tick + 1);
byId("replay").onclick = () => play(0);
byId("outcome").onclick = () => jump(lastTick());
slider.oninput = () => jump(Number(slider.value));
byId("sender-only").onchange = () => {
  keepView();
  showView();
};
byId("retry").onclick = () => load();
byId("world").oninput = followControls;
byId("defaults").onclick = () => changeControls({});
byId("next-seed").onclick = () => {
  const seed = byId("seed");
  if (seed.getAttribute("aria-invalid") !== "true") {
    seed.value = (Number(seed.value.replaceAll("_", "")) + 1) % 2 ** 32;
  }
  followControls();
};
for (const button of document.querySelectorAll("[data-setting]")) {
  button.onclick = () => changeControls({ ...JSON.parse(button.dataset.setting), seed: byId("seed").value });
}
byId("link").onclick = async () => {
  history.replaceState(null, "", address());
  const copied = await navigator.clipboard?.writeText(location.href).then(() => true, () => false);
  byId("status").textContent = `The link is in the address bar${copied ? ", and copied" : ""}.`;
};
byId("download").onclick = () => {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([world.text], { type: "application/json" }));
  link.download = `receipt-gap-seed-${world.runs[0].config.seed}.json`;
  link.click();
};

// On a narrow screen the controls stand under the stage, whose height follows what is typed.
let typedAt = null; // where on the screen the controls stood
const controlsTop = () => byId("world").getBoundingClientRect().top;
byId("world").addEventListener("beforeinput", () => (typedAt = controlsTop()));
for (const type of ["focusout", "wheel", "touchmove"]) addEventListener(type, () => (typedAt = null));
new ResizeObserver(() => typedAt !== null && scrollBy(0, controlsTop() - typedAt)).observe(byId("stage"));

window.onpopstate = openLink;
window.onpageshow = showView;
openLink();
