// The selected photo: its verdict, a bar for each type, and the heatmap of the chosen one.

import { call } from "./api.js";
import { paint, picture } from "./picture.js";

const ANY = "damage";
const $ = (selector) => document.querySelector(selector);
let shown = null;

export const percent = (probability) => `${Math.round(probability * 100)}%`;
const words = (label) => label.replaceAll("_", " ").replace(/^./u, (first) => first.toUpperCase());

export function state({ answer, error }) {
  if (error) return "failed";
  if (!answer) return "waiting";
  return answer.damaged ? "damaged" : "sound";
}

export function verdict(photo) {
  return { failed: "Not judged", waiting: "Waiting…", sound: "Sound road" }[state(photo)] ?? words(photo.answer.label);
}

function explanation({ answer, error }) {
  if (!answer) return error ?? "";
  const others = answer.types.slice(1).map((type) => words(type).toLowerCase());
  return `${percent(answer.probability)} chance of damage.${others.length ? ` Also found: ${others.join(", ")}.` : ""}`;
}

export function show(photo) {
  shown = photo;
  $("#viewer").hidden = !photo;
  if (!photo) return;
  const { answer } = photo;
  $("#viewer").dataset.state = state(photo);
  $("#filename").textContent = photo.file.name;
  $("#verdict").textContent = verdict(photo);
  $("#explanation").textContent = explanation(photo);
  $("#types").hidden = $("#fade").hidden = !answer;
  $("#stage").replaceChildren(...(answer ? [picture(photo)] : []));
  if (!answer) return;
  const types = Object.entries(answer.probabilities).map(([type, chance]) =>
    bar(type, words(type), chance, answer.types.includes(type)),
  );
  $("#bars").replaceChildren(bar(ANY, "Any damage", answer.probability, answer.damaged), ...types);
}

function bar(label, name, chance, found) {
  const row = $("#bar").content.firstElementChild.cloneNode(true);
  Object.assign(row.querySelector("input"), { value: label, checked: label === ANY });
  row.classList.toggle("found", found);
  row.querySelector(".type").textContent = name;
  row.querySelector("i").style.width = row.querySelector(".chance").textContent = percent(chance);
  return row;
}

async function grid(photo, label) {
  if (label === ANY) return photo.answer.grid;
  if (!photo.grids.has(label)) {
    const response = await call(`heatmap?${new URLSearchParams({ label, format: "json" })}`, { file: photo.file });
    photo.grids.set(label, (await response.json()).grid);
  }
  return photo.grids.get(label);
}

$("#bars").addEventListener("change", async ({ target }) => {
  const photo = shown;
  const canvas = $("#stage canvas");
  const stillChosen = () => target.isConnected && target.checked;
  canvas.hidden = true; // Until the new map is here, the old one would pass for it.
  $("#explanation").textContent = explanation(photo);
  try {
    const heat = await grid(photo, target.value);
    if (!stillChosen()) return;
    paint(canvas, heat);
    canvas.hidden = false;
  } catch (error) {
    if (stillChosen()) $("#explanation").textContent = error.message;
  }
});

$("#opacity").addEventListener("input", ({ target }) => $("#stage").style.setProperty("--opacity", target.value / 100));
