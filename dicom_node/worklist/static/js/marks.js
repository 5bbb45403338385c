// Drawing the findings over a photograph. Marks surround what they mark and never cover it.

import { WORDS } from "./words.js";

const [GAP, LINE] = [2.5, 1.1]; // screen pixels
const SHAPED = ["cotton_wool_spot", "microaneurysm"]; // boxed and ringed, as in the overlay
const DRAWING_ORDER = ["hard_exudate", "haemorrhage", ...SHAPED];
const LANDMARK = "rgb(255 255 255 / 0.6)";

const colourOf = (kind) => WORDS.lesions.find((each) => each.kind === kind).colour;
export const centre = ({ box: [x, y, width, height] }) => [x + width / 2, y + height / 2];
const span = (lesion) => Math.max(lesion.box[2], lesion.box[3]);

/** The context draws in source pixels, each `scale` screen pixels wide. */
export function drawMarks(context, scale, photograph, { shown, rejected, current }) {
  if (!shown.marks) return;
  const pixel = 1 / scale;
  context.lineJoin = context.lineCap = "round";
  const { a: step, e: left, f: top } = context.getTransform();
  const inView = ({ box: [x, y, width, height] }) =>
    (x + width) * step + left > 0 && x * step + left < context.canvas.width &&
    (y + height) * step + top > 0 && y * step + top < context.canvas.height;
  const struck = new Path2D();
  for (const kind of DRAWING_ORDER.filter((each) => shown[each])) {
    const kept = new Path2D();
    photograph.lesions.forEach((lesion, index) => {
      if (lesion.kind !== kind || !inView(lesion)) return;
      if (rejected.has(index)) cross(struck, centre(lesion), 4 * pixel);
      else if (index !== current) trace(kept, lesion, pixel);
    });
    if (SHAPED.includes(kind)) stroke(context, kept, colourOf(kind), LINE * pixel);
    else surround(context, kept, colourOf(kind), pixel);
  }
  stroke(context, struck, LANDMARK, LINE * pixel);
  if (shown.landmarks) drawLandmarks(context, pixel, photograph);
  const lesion = photograph.lesions[current];
  if (lesion) {
    const colour = rejected.has(current) ? LANDMARK : colourOf(lesion.kind);
    stroke(context, brackets(lesion, pixel), colour, 2 * pixel);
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
  const [x, y, width, height] = lesion.box;
  const gap = GAP * pixel;
  if (lesion.kind === "microaneurysm") {
    ring(path, centre(lesion), span(lesion) * 0.7 + gap);
  } else if (lesion.kind === "cotton_wool_spot") {
    path.rect(x - gap, y - gap, width + 2 * gap, height + 2 * gap);
  } else if (span(lesion) < 3 * pixel || lesion.outline.length < 3) {
    path.rect(x, y, width, height);
  } else {
    lesion.outline.forEach(([px, py], at) => path[at ? "lineTo" : "moveTo"](px + 0.5, py + 0.5));
    path.closePath();
  }
}

/** One line around each cluster, a gap away: a wide stroke, with all but its edge rubbed out. */
function surround(context, path, colour, pixel) {
  stroke(context, path, colour, 2 * (GAP + LINE) * pixel);
  context.globalCompositeOperation = "destination-out";
  stroke(context, path, "black", 2 * GAP * pixel);
  context.fillStyle = "black";
  context.fill(path);
  context.globalCompositeOperation = "source-over";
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
