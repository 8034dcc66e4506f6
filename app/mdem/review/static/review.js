const $ = (id) => document.getElementById(id);
const words = (name) => name.replaceAll("_", " ");
const describe = ({ damaged, types }) => (damaged ? types.map(words).join(", ") || "other damage" : "sound road");

let survey;
let index = 0; // into survey.frames; one past the end when all are reviewed
let shown = null; // the frame whose picture is on the screen. Only that one can be decided.
let busy = false;
const pictures = new Map();

async function request(method, path, body) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("`mdem review` has stopped. Earlier decisions are saved; start it again to go on.");
  });
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => ({}))).detail ?? `The request failed (${response.status}).`);
}

function say(id, text) {
  Object.assign($(id), { textContent: text || "", hidden: !text });
}

// Pictures

function picture(frame) {
  const path = `frames/${frame.key}/picture?heatmap=${$("heatmap").ariaPressed}`;
  const loading = pictures.get(path) ?? load(path);
  pictures.delete(path);
  pictures.set(path, loading);
  loading.catch(() => pictures.delete(path));
  if (pictures.size > 12) pictures.delete(pictures.keys().next().value);
  return loading;
}

async function load(path) {
  const image = new Image();
  image.src = URL.createObjectURL(await (await request("GET", path)).blob());
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

async function showPicture(frame) {
  const image = await picture(frame).catch((error) => error);
  if (frame !== survey.frames[index]) return;
  const failed = image instanceof Error;
  say("message", failed && image.message);
  $("picture").hidden = failed;
  if (failed) return;
  image.alt = frame.name;
  $("picture").style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  $("picture").replaceChildren(image, ...regionFrame());
  shown = frame;
  $("frame").dataset.ready = frame.name;
}

function regionFrame() {
  const [x0, y0, x1, y1] = survey.region;
  const box = Object.assign(document.createElement("div"), { className: "region" });
  box.style.inset = [y0, 1 - x1, 1 - y1, x0].map((edge) => `${100 * edge}%`).join(" ");
  return (x1 - x0) * (y1 - y0) < 1 ? [box] : [];
}

// What is on the screen

function show(newIndex) {
  index = Math.max(0, Math.min(newIndex, survey.frames.length));
  const frame = survey.frames[index];
  shown = null;
  delete $("frame").dataset.ready;
  showTally();
  $("frame").hidden = !frame;
  $("name").textContent = frame?.name ?? "";
  $("place").textContent = frame?.drive ? `drive ${frame.drive} at ${frame.distance.toLocaleString("en")} m` : "";
  $("position").textContent = frame ? `${index + 1} / ${survey.frames.length}` : "";
  if (!frame) return showEnd();
  showVerdict(frame);
  showPicture(frame);
  const ahead = survey.frames.slice(index + 1, index + 50).filter((other) => !other.decision);
  for (const other of ahead.slice(0, 3)) picture(other);
}

function showTally() {
  const decided = survey.frames.filter((frame) => frame.decision);
  const corrected = decided.filter((frame) => frame.decision.review === "corrected");
  const [done, all] = [decided, survey.frames].map((frames) => frames.length.toLocaleString("en"));
  $("tally").textContent = `${done} of ${all} reviewed, ${corrected.length} corrected`;
  Object.assign($("progress"), { max: survey.frames.length || 1, value: decided.length });
  $("undo").disabled = !decided.length;
}

function showEnd() {
  const left = survey.frames.filter((frame) => !frame.decision).length;
  const done = "Every frame is reviewed. The tables and the report follow your decisions, and `mdem train` can learn from them.";
  const skipped = `That was the last frame. ${left} are not decided; reload the page to see them.`;
  $("picture").hidden = true;
  say("message", !survey.frames.length ? "No frame of this survey could be assessed." : left ? skipped : done);
}

function showVerdict(frame) {
  const { decision, probability, probabilities, types } = frame;
  $("frame").classList.toggle("damaged", types.length > 0);
  $("verdict").textContent = describe({ damaged: types.length > 0, types });
  $("probability").style.width = `${100 * probability}%`;
  $("threshold").style.left = `${100 * survey.threshold}%`;
  $("odds").textContent = `Probability of damage ${probability.toFixed(2)}; threshold ${survey.threshold.toFixed(2)}`;
  say("decision", decision && `You ${decision.review === "confirmed" ? "confirmed" : "corrected it to"}: ${describe(decision)}`);
  for (const [place, row] of [...$("types").children].entries()) {
    row.style.setProperty("--chance", `${100 * probabilities[place]}%`);
    row.querySelector("small").textContent = probabilities[place].toFixed(2);
    row.querySelector("input").checked = (decision ?? frame).types.includes(survey.types[place]);
  }
  showProposal();
}

// What Enter would save: the ticked types, which start as the standing verdict.
function proposal() {
  const frame = survey.frames[index];
  const standing = frame.decision ?? { damaged: frame.types.length > 0, types: frame.types };
  const types = survey.types.filter((_, place) => $("types").children[place].querySelector("input").checked);
  const same = types.length === standing.types.length && types.every((name) => standing.types.includes(name));
  return same ? { ...standing, verb: frame.decision ? "Keep" : "Confirm" } : { damaged: types.length > 0, types, verb: "Save" };
}

function showProposal() {
  const choice = proposal();
  $("confirm").querySelector("span").textContent = `${choice.verb}: ${describe(choice)}`;
}

// Decisions

async function change(method, path, body, then) {
  if (busy) return;
  busy = true;
  try {
    const { frame, trouble } = await (await request(method, path, body)).json();
    say("trouble", trouble);
    const place = survey.frames.findIndex((other) => other.key === frame?.key);
    if (place >= 0) then((survey.frames[place] = frame), place);
  } catch (error) {
    say("trouble", `Not saved. ${error.message}`);
  } finally {
    busy = false;
  }
}

function decide({ damaged, types }) {
  if (!shown) return;
  change("PUT", `frames/${shown.key}/decision`, { damaged, types, revision: survey.revision }, (frame, place) => {
    say("saved", `Saved ${frame.name}: ${describe(frame.decision)}.`);
    show(nextUndecided(place));
  });
}

function undo() {
  change("POST", "undo", undefined, (frame, place) => {
    say("saved", `Took back the last decision on ${frame.name}.`);
    show(place);
  });
}

// Frames that were skipped come round again at the end.
function nextUndecided(after) {
  const later = survey.frames.findIndex((frame, place) => place > after && !frame.decision);
  const any = later < 0 ? survey.frames.findIndex((frame) => !frame.decision) : later;
  return any < 0 ? survey.frames.length : any;
}

// Controls

function addType(name, place) {
  const row = $("type").content.firstElementChild.cloneNode(true);
  Object.assign(row.querySelector("kbd"), { textContent: place + 1, hidden: place >= 9 });
  row.querySelector("span").textContent = words(name);
  row.querySelector("button").onclick = () => decide({ damaged: true, types: [name] });
  Object.assign(row.querySelector("input"), { ariaLabel: `Include ${words(name)}`, onchange: showProposal });
  $("types").append(row);
}

function controlFor(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return event.key === "z" && !event.altKey ? $("undo") : null;
  // By its place on the keyboard, since Shift and the layout change a digit key's character.
  const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
  if (digit === "0") return $("sound");
  if (digit) return $("types").children[digit - 1]?.querySelector(event.shiftKey ? "input" : "button");
  // A control that was reached with Tab keeps its own keys.
  if (event.key === "Enter" && event.target.matches("a, button")) return null;
  if (event.key === " " && event.target.matches("button, input")) return null;
  const keys = { enter: "confirm", " ": "confirm", d: "other", u: "undo", h: "heatmap", arrowleft: "previous", arrowright: "next" };
  return $(keys[event.key.toLowerCase()]);
}

function listen() {
  $("confirm").onclick = () => shown && decide(proposal());
  $("sound").onclick = () => decide({ damaged: false, types: [] });
  $("other").onclick = () => decide({ damaged: true, types: [] });
  $("undo").onclick = undo;
  $("previous").onclick = () => show(index - 1);
  $("next").onclick = () => show(index + 1);
  $("heatmap").onclick = () => {
    $("heatmap").ariaPressed = $("heatmap").ariaPressed !== "true";
    if (survey.frames[index]) showPicture(survey.frames[index]);
  };
  // After a click with the mouse, Enter must confirm the next frame, and not press that button again.
  document.addEventListener("click", (event) => event.detail && document.activeElement.blur());
  document.addEventListener("keydown", (event) => {
    const control = controlFor(event);
    if (!control) return;
    event.preventDefault();
    // A key that is held down must not decide frames that nobody has seen.
    if (!event.repeat || event.key.startsWith("Arrow")) control.click();
  });
}

try {
  survey = await (await request("GET", "survey")).json();
  $("title").textContent = survey.title;
  say("trouble", survey.trouble);
  survey.types.forEach(addType);
  listen();
  show(nextUndecided(-1));
} catch (error) {
  say("trouble", error.message);
}
