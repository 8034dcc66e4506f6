// Takes photos in, sends them off a few at a time, and keeps the grid in order, worst first.

import { call } from "./api.js";
import { displayable, picture } from "./picture.js";
import { percent, show, state, verdict } from "./viewer.js";

const AT_ONCE = 4;
const $ = (selector) => document.querySelector(selector);

let photos = []; // In the order of the grid.
let unsent = [];
let sending = 0;
let chosen = null; // Until the user chooses a photo, the viewer follows the worst.
let selected = null;
let cancel = new AbortController();

function add(files) {
  const added = Array.from(files, (file) => {
    const photo = { file, grids: new Map(), item: $("#card").content.firstElementChild.cloneNode(true) };
    photo.item.firstElementChild.onclick = () => choose(photo);
    fillCard(photo);
    $("#gallery").append(photo.item);
    return photo;
  });
  photos = photos.concat(added);
  unsent = unsent.concat(added);
  chosen = added.length === 1 ? added[0] : null;
  while (sending < AT_ONCE && unsent.length) sendAll();
  refresh();
}

async function sendAll() {
  sending++;
  while (unsent.length) {
    const photo = unsent.shift();
    const { signal } = cancel;
    try {
      const answer = await (await call("classify?heatmap=true", { file: photo.file, signal })).json();
      photo.url = await displayable(photo.file, signal);
      photo.answer = answer;
    } catch (error) {
      photo.error = error.message;
    }
    if (signal.aborted) continue;
    fillCard(photo);
    place(photo);
    if (photo === selected) show(photo);
    refresh();
  }
  sending--;
}

function fillCard(photo) {
  const part = (selector) => photo.item.querySelector(selector);
  photo.item.dataset.state = state(photo);
  part("strong").textContent = verdict(photo);
  part(".name").textContent = part(".name").title = photo.file.name;
  part(".reason").textContent = photo.error ?? "";
  if (!photo.answer) return;
  part(".chance").textContent = percent(photo.answer.probability);
  part(".thumb").append(picture(photo));
  part("img").alt = ""; // The card already names the file.
}

/** Moves one card to its place: judged photos by their chance of damage, then failed ones, then those that wait. */
function place(photo) {
  const rank = ({ answer, error }) => answer?.probability ?? (error ? -1 : -2);
  const focused = photo.item.contains(document.activeElement);
  photos.splice(photos.indexOf(photo), 1);
  const next = photos.find((other) => rank(other) < rank(photo));
  photos.splice(next ? photos.indexOf(next) : photos.length, 0, photo);
  $("#gallery").insertBefore(photo.item, next?.item ?? null);
  if (focused) photo.item.firstElementChild.focus();
}

function choose(photo) {
  chosen = photo;
  refresh();
  $("#viewer").scrollIntoView({ block: "nearest" });
}

function refresh() {
  const wanted = chosen ?? photos[0] ?? null;
  if (wanted !== selected) {
    selected?.item.firstElementChild.removeAttribute("aria-current");
    wanted?.item.firstElementChild.setAttribute("aria-current", "true");
    show((selected = wanted));
  }
  const count = (name) => photos.filter((photo) => state(photo) === name).length;
  const done = photos.length - count("waiting");
  const busy = done < photos.length;
  const tally = [`${count("damaged")} damaged`, `${count("sound")} sound`];
  if (count("failed")) tally.push(`${count("failed")} not judged`);
  $("#summary").textContent = busy ? `Inspected ${done} of ${photos.length}` : tally.join(" · ");
  Object.assign($("#progress"), { hidden: !busy, max: photos.length || 1, value: done });
  $("#gallery").hidden = photos.length < 2;
}

$("#clear").onclick = () => {
  cancel.abort();
  cancel = new AbortController();
  for (const { url } of photos) URL.revokeObjectURL(url);
  [photos, unsent, chosen] = [[], [], null];
  $("#gallery").replaceChildren();
  refresh();
  $("#pick").focus();
};

$("#pick").onclick = () => $("#files").click();
$("#shoot").onclick = () => $("#camera").click();
$("#files").onchange = $("#camera").onchange = ({ target }) => {
  add(target.files);
  target.value = ""; // Or choosing the same photo again would do nothing.
};

document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.dataTransfer.types.includes("Files"));
};
document.ondragleave = (event) => event.relatedTarget || document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  add(event.dataTransfer.files);
};

// The first request, so a server that wants a key asks for it now.
call("model")
  .then((response) => response.json())
  .then(({ model, device }) => ($("#model").textContent = `${model} on the ${device === "cuda" ? "GPU" : "CPU"}`))
  .catch((error) => ($("#model").textContent = error.message));
