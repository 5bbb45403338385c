// Fetching photographs, and keeping the few that are on show or about to be.

import { request } from "./api.js";

const KEPT = { screen: 24, full: 4 };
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

/** The box that holds all but the black margin, in shares of the picture, and its brightness. */
export function survey(bitmap) {
  const context = new OffscreenCanvas(PROBE, PROBE).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, 0, PROBE, PROBE);
  const { data } = context.getImageData(0, 0, PROBE, PROBE);
  const [xs, ys] = [[], []];
  const mean = [0, 0, 0];
  for (let at = 0; at < PROBE * PROBE; at++) {
    const colour = data.subarray(4 * at, 4 * at + 3);
    if (Math.max(...colour) < 12) continue;
    xs.push(at % PROBE);
    ys.push(Math.floor(at / PROBE));
    colour.forEach((value, channel) => (mean[channel] += value / 255));
  }
  if (xs.length < PROBE * PROBE * 0.2) return { box: [0, 0, 1, 1], mean: [0.2, 0.2, 0.2] };
  const box = [Math.min(...xs) - 1, ys[0] - 1, Math.max(...xs) + 2, ys.at(-1) + 2];
  return {
    box: box.map((edge) => Math.min(Math.max(edge / PROBE, 0), 1)),
    mean: mean.map((sum) => sum / xs.length),
  };
}
