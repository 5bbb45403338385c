// Fetching photographs, and keeping the few that are on show or about to be.

import { request } from "./api.js";

const KEPT = { screen: 20, full: 4 };
const kept = { screen: new Map(), full: new Map() };
const PROBE = 96;

/** Resolves to an ImageBitmap. `size` is "screen" or "full". */
export function picture(photograph, size) {
  const cache = kept[size];
  const path = `/api/photographs/${photograph.id}/${size}.jpg`;
  const loading =
    cache.get(path) ??
    request(path)
      .then((response) => response.blob())
      .then((blob) => createImageBitmap(blob));
  loading.catch(() => cache.delete(path));
  cache.delete(path);
  cache.set(path, loading);
  if (cache.size > KEPT[size]) cache.delete(cache.keys().next().value);
  return loading;
}

/** The box that holds all but the black margin, in shares of the picture, and each channel's levels. */
export function survey(bitmap) {
  const context = new OffscreenCanvas(PROBE, PROBE).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, 0, PROBE, PROBE);
  const { data } = context.getImageData(0, 0, PROBE, PROBE);
  const [xs, ys, colours] = [[], [], []];
  for (let at = 0; at < PROBE * PROBE; at++) {
    const colour = data.subarray(4 * at, 4 * at + 3);
    if (Math.max(...colour) < 12) continue;
    xs.push(at % PROBE);
    ys.push(Math.floor(at / PROBE));
    colours.push(colour);
  }
  const lit = xs.length > PROBE * PROBE * 0.2;
  const box = lit ? [Math.min(...xs) - 1, ys[0] - 1, Math.max(...xs) + 2, ys.at(-1) + 2] : [0, 0, PROBE, PROBE];
  const channels = [0, 1, 2].map((channel) => Uint8Array.from(colours, (colour) => colour[channel]).sort());
  const quantile = (share) => channels.map((values) => (values[Math.floor(share * values.length)] || 12) / 255);
  return {
    box: box.map((edge) => Math.min(Math.max(edge / PROBE, 0), 1)),
    median: quantile(0.5),
    highlight: quantile(0.998),
  };
}
