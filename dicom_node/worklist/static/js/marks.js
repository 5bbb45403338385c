// Drawing the findings over a photograph. Marks surround what they mark and never cover it.

import { WORDS } from "./words.js";

const SMALLEST_OUTLINE = 14; // screen pixels; anything smaller is ringed instead
const LANDMARK = "rgb(255 255 255 / 0.6)";

export const centre = ({ box: [x, y, width, height] }) => [x + width / 2, y + height / 2];
const span = (lesion) => Math.max(lesion.box[2], lesion.box[3]);

/** The context draws in source pixels, each `scale` screen pixels wide. */
export function drawMarks(context, scale, photograph, { shown, rejected, current }) {
  if (!shown.marks) return;
  const pixel = 1 / scale;
  context.lineJoin = "round";
  if (shown.landmarks) drawLandmarks(context, pixel, photograph);
  for (const { kind, colour } of WORDS.lesions) {
    if (!shown[kind]) continue;
    const [kept, struck] = [new Path2D(), new Path2D()];
    photograph.lesions.forEach((lesion, index) => {
      if (lesion.kind !== kind) return;
      if (rejected.includes(index)) cross(struck, centre(lesion), 4 * pixel);
      else if (index !== current) trace(kept, lesion, pixel);
    });
    stroke(context, kept, colour, 1.2 * pixel);
    stroke(context, struck, LANDMARK, 1.2 * pixel);
  }
  const lesion = photograph.lesions[current];
  if (lesion) {
    const { colour } = WORDS.lesions.find((each) => each.kind === lesion.kind);
    stroke(context, brackets(lesion, pixel), rejected.includes(current) ? LANDMARK : colour, 2 * pixel);
  }
}

/** The index of the nearest lesion on show within reach of a point, or null. */
export function lesionAt(photograph, [x, y], scale, shown) {
  let [nearest, least] = [null, Infinity];
  photograph.lesions.forEach((lesion, index) => {
    const [cx, cy] = centre(lesion);
    const distance = Math.hypot(cx - x, cy - y);
    const within = distance < span(lesion) / 2 + 10 / scale;
    if (shown.marks && shown[lesion.kind] && within && distance < least) {
      [nearest, least] = [index, distance];
    }
  });
  return nearest;
}

function trace(path, lesion, pixel) {
  if (span(lesion) < SMALLEST_OUTLINE * pixel || lesion.kind === "microaneurysm") {
    ring(path, centre(lesion), span(lesion) * 0.7 + 2.5 * pixel);
    return;
  }
  if (lesion.kind === "cotton_wool_spot") {
    const [x, y, width, height] = lesion.box;
    path.rect(x - 2 * pixel, y - 2 * pixel, width + 4 * pixel, height + 4 * pixel);
    return;
  }
  lesion.outline.forEach(([x, y], at) => path[at ? "lineTo" : "moveTo"](x + 0.5, y + 0.5));
  path.closePath();
}

function drawLandmarks(context, pixel, { disc, fovea, disc_diameter: diameter }) {
  const [solid, dashed] = [new Path2D(), new Path2D()];
  if (disc && diameter) ring(solid, disc, diameter / 2);
  if (fovea) cross(solid, fovea, 6 * pixel, Math.PI / 4);
  context.strokeStyle = context.fillStyle = LANDMARK;
  context.lineWidth = pixel;
  context.stroke(solid);
  if (!fovea || !diameter) return;
  context.font = `${10 * pixel}px sans-serif`;
  context.textAlign = "center";
  for (const diameters of [1, 2]) {
    ring(dashed, fovea, diameters * diameter);
    context.fillText(`${diameters} DD`, fovea[0], fovea[1] - diameters * diameter - 4 * pixel);
  }
  context.setLineDash([3 * pixel, 5 * pixel]);
  context.stroke(dashed);
  context.setLineDash([]);
}

function ring(path, [x, y], radius) {
  path.moveTo(x + radius, y);
  path.arc(x, y, radius, 0, 2 * Math.PI);
}

function cross(path, [x, y], arm, turn = 0) {
  for (const angle of [turn + Math.PI / 4, turn - Math.PI / 4]) {
    const [dx, dy] = [arm * Math.cos(angle), arm * Math.sin(angle)];
    path.moveTo(x - dx, y - dy);
    path.lineTo(x + dx, y + dy);
  }
}

function brackets(lesion, pixel) {
  const path = new Path2D();
  const [x, y] = centre(lesion);
  const [across, down] = lesion.box.slice(2).map((side) => side / 2 + 14 * pixel);
  for (const [sx, sy] of [[1, 1], [1, -1], [-1, 1], [-1, -1]]) {
    path.moveTo(x + sx * (across - 8 * pixel), y + sy * down);
    path.lineTo(x + sx * across, y + sy * down);
    path.lineTo(x + sx * across, y + sy * (down - 8 * pixel));
  }
  return path;
}

function stroke(context, path, colour, width) {
  context.strokeStyle = colour;
  context.lineWidth = width;
  context.stroke(path);
}
