// Draws the frames that the server sends. Nothing is simulated here.

const TICK_MS = 160;
const byId = (id) => document.getElementById(id);
const fields = [...byId("world").elements];
const panels = [...document.querySelectorAll(".panel")];
const slider = byId("time");

let world = null; // {query, text, runs}, or null while the controls hold an error
let tick = 0;
let timer = null;
let chosen = null; // {panel, job}

const lastTick = () => world.runs[0].frames.length - 1;
const senderOnly = () => byId("sender-only").checked;
const controlsQuery = () => new URLSearchParams(fields.map((field) => [field.name, field.value]));

// Returns a fetcher that drops an answer once a later question has been asked.
function latestOnly() {
  let asked = 0;
  return async (url) => {
    const mine = ++asked;
    let answer;
    try {
      const text = await (await fetch(url)).text();
      answer = { text, ...JSON.parse(text) };
    } catch {
      answer = { error: "The server does not answer. Is receipt-gap play still running?" };
    }
    return mine === asked ? answer : null;
  };
}
const fetchRun = latestOnly();
const fetchDiagram = latestOnly();

async function load(query = controlsQuery()) {
  const answer = await fetchRun(`/run?${query}`);
  if (!answer) return;
  showError(answer.error);
  byId("status").textContent = "";
  if (answer.error) return;
  const atOutcome = tick > 0 && tick === Number(slider.max);
  world = { query, ...answer };
  const { jobs, horizon } = world.runs[0].config;
  slider.max = lastTick();
  byId("drain").style.width = `${(100 * (lastTick() - horizon)) / lastTick()}%`;
  if (chosen?.job >= jobs) chosen = null;
  panels.forEach((panel) => makeTiles(panel, jobs));
  seek(atOutcome ? lastTick() : tick);
  loadDiagram();
}

function showError(message) {
  byId("error").hidden = !message;
  byId("error").textContent = message ?? "";
  document.body.classList.toggle("invalid", Boolean(message));
  for (const id of ["play", "step", "replay", "outcome", "time", "link", "download"]) {
    byId(id).disabled = Boolean(message);
  }
  for (const field of fields) {
    field.setAttribute("aria-invalid", Boolean(message?.includes(`(${field.name})`)));
  }
  if (message) {
    world = null;
    pause();
  }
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
      chosen = chosen?.panel === panel && chosen.job === job ? null : { panel, job };
      seek(tick);
      loadDiagram().then(() => byId("job").scrollIntoView({ block: "nearest" }));
    };
    tile.onkeydown = (event) => {
      const moves = { ArrowRight: job + 1, ArrowDown: job + 1, ArrowLeft: job - 1, ArrowUp: job - 1 };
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

function seek(wanted) {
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
    const mark = effects ? `×${effects}` : "";
    tile.lastChild.textContent = senderOnly() && sends[job] ? `${sends[job]} sent` : mark;
    const truth = senderOnly() ? "" : `${effects} ${effects === 1 ? "effect" : "effects"}, `;
    const heard = acked ? "confirmed" : "not confirmed";
    tile.setAttribute("aria-label", `Job ${job}: ${truth}${sends[job]} sent, ${heard}`);
    tile.setAttribute("aria-pressed", chosen?.panel === panel && chosen.job === job);
  });
}

async function loadDiagram() {
  byId("job").hidden = !chosen;
  if (!chosen) return;
  const { panel, job } = chosen;
  const view = senderOnly() ? "sender" : "all";
  const answer = await fetchDiagram(`/diagram/${view}/${panel.dataset.policy}/${job}?${world.query}`);
  if (!answer) return;
  if (answer.error) return showError(answer.error);
  byId("job-title").textContent = `Job ${job} under ${panel.ariaLabel}`;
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

function jump(wanted) {
  pause();
  seek(wanted);
}

function setControls(values) {
  for (const field of fields) field.value = values[field.name] ?? field.defaultValue;
}

function changeControls(values) {
  setControls(values);
  load();
}

function openLink() {
  const query = new URLSearchParams(location.search);
  setControls(Object.fromEntries(query));
  load(query); // as written, so that the server sees a misspelt or repeated name
}

byId("play").onclick = () => (timer ? pause() : play(tick === lastTick() ? 0 : tick));
byId("step").onclick = () => jump(tick + 1);
byId("replay").onclick = () => play(0);
byId("outcome").onclick = () => jump(lastTick());
slider.oninput = () => jump(Number(slider.value));
byId("sender-only").onchange = () => {
  document.body.classList.toggle("sender-only", senderOnly());
  if (!world) return;
  seek(tick);
  loadDiagram();
};
byId("world").oninput = () => load();
byId("defaults").onclick = () => changeControls({});
byId("next-seed").onclick = () => {
  const seed = byId("seed");
  if (seed.getAttribute("aria-invalid") !== "true") {
    seed.value = (Number(seed.value.replaceAll("_", "")) + 1) % 2 ** 32;
  }
  load();
};
for (const button of document.querySelectorAll("[data-setting]")) {
  button.onclick = () => changeControls({ ...JSON.parse(button.dataset.setting), seed: byId("seed").value });
}
byId("link").onclick = async () => {
  const query = controlsQuery();
  // The original's links have neither of these, so they appear only when changed.
  for (const id of ["jobs", "horizon"]) if (byId(id).value === byId(id).defaultValue) query.delete(id);
  history.replaceState(null, "", `?${query}`);
  const copied = await navigator.clipboard?.writeText(location.href).then(() => true, () => false);
  byId("status").textContent = `The link is in the address bar${copied ? ", and copied" : ""}.`;
};
byId("download").onclick = () => {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([world.text], { type: "application/json" }));
  link.download = `receipt-gap-seed-${world.runs[0].config.seed}.json`;
  link.click();
};

openLink();
