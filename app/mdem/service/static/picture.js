// A photo with a heatmap over it.

import { call } from "./api.js";

// Heat, then red, green, blue and opacity. Low heat is clear, so that sound road does not glow.
const RAMP = [[0.1, 255, 230, 60, 0], [0.4, 255, 190, 20, 140], [0.7, 255, 100, 0, 215], [1, 235, 0, 30, 255]];
const SIDE = 192;

function colour(heat) {
  const above = RAMP.findIndex(([stop]) => stop >= heat);
  if (above <= 0) return RAMP.at(above).slice(1);
  const [low, high] = [RAMP[above - 1], RAMP[above]];
  const share = (heat - low[0]) / (high[0] - low[0]);
  return low.map((value, band) => value + share * (high[band] - value)).slice(1);
}

const PALETTE = Array.from({ length: 256 }, (_, level) => colour(level / 255));

/** Enlarges the grid in grey and colours it afterwards, which gives round edges where the other order gives blocks. */
export function paint(canvas, grid) {
  const cells = new OffscreenCanvas(grid[0].length, grid.length);
  const greys = Uint8ClampedArray.from(grid.flat().flatMap((heat) => [heat * 255, 0, 0, 255]));
  cells.getContext("2d").putImageData(new ImageData(greys, cells.width), 0, 0);

  canvas.width = canvas.height = SIDE;
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(cells, 0, 0, SIDE, SIDE);
  const pixels = context.getImageData(0, 0, SIDE, SIDE);
  for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set(PALETTE[pixels.data[at]], at);
  context.putImageData(pixels, 0, 0);
}

/** The address of something to show. Browsers read few formats, and turn only a JPEG upright as the server does. */
export async function displayable(file, signal) {
  const start = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  const isJpeg = start[0] === 0xff && start[1] === 0xd8;
  return URL.createObjectURL(isJpeg ? file : await (await call("preview", { file, signal })).blob());
}

export function picture({ url, file, answer }) {
  const frame = Object.assign(document.createElement("span"), { className: "picture" });
  const image = Object.assign(new Image(), { loading: "lazy", decoding: "async", alt: file.name, src: url });
  const canvas = document.createElement("canvas");
  paint(canvas, answer.grid);
  frame.append(image, canvas);
  return frame;
}
