// The reading view: opening a study, keeping it current, and signing it.

import { api } from "./api.js";
import { element, fill, find, findAll, press, toast } from "./dom.js";
import { Draft } from "./draft.js";
import { Pane } from "./pane.js";
import { picture } from "./pictures.js";
import { drawRemedies } from "./remedies.js";
import { drawHistory, drawNotice, drawOutcome, drawPatient } from "./summary.js";
import { WORDS, verdict } from "./words.js";

// A key struck twice must not sign the study that the first stroke opened.
const GLANCE_MILLISECONDS = 500;
const PAN_PIXELS = 80;

const shown = { marks: true, landmarks: true, redFree: false, contrast: 0 };
const panes = findAll(".pane").map((root) => new Pane(root, shown, drawSign));
const drafts = new Map(); // unsigned changes outlive a look at another study
const preloaded = new Map();
let [active] = panes;
let draft = null;
let wanted = null;
let glanced = false;
let signing = false;
let actions;

export const openId = () => wanted;

export function start(given) {
  actions = given;
  for (const { kind, colour } of WORDS.lesions) {
    shown[kind] = true;
    for (const swatch of findAll(`[data-colour="${kind}"]`)) swatch.style.color = colour;
  }
  for (const button of findAll("[data-toggle]")) {
    const { toggle } = button.dataset;
    button.onclick = () => {
      shown[toggle] = toggle === "contrast" ? (shown.contrast + 1) % 3 : !shown[toggle];
      press(button, Boolean(shown[toggle]));
      for (const pane of panes) pane.draw();
    };
  }
  for (const pane of panes) pane.root.addEventListener("pointerdown", () => activate(pane));
  for (const field of findAll("#review [name]")) field.oninput = () => draft.write(field.name, field.value);
  find("#enlarge").onclick = () => enlarge(!find("#panes.single"));
  find("#sign").onclick = sign;
  addEventListener("beforeunload", (event) => drafts.size && !document.body.hidden && event.preventDefault());
}

const arrow = (right, down, otherwise) => (event) =>
  event.shiftKey ? active.viewer.pan(right * PAN_PIXELS, down * PAN_PIXELS) : otherwise();

export const keys = {
  r: () => activate(panes[0]),
  l: () => activate(panes[1]),
  n: () => stepLesion(1),
  p: () => stepLesion(-1),
  ArrowRight: arrow(1, 0, () => stepLesion(1)),
  ArrowLeft: arrow(-1, 0, () => stepLesion(-1)),
  ArrowDown: arrow(0, 1, () => active.turn(1)),
  ArrowUp: arrow(0, -1, () => active.turn(-1)),
  " ": () => panes.forEach((pane) => pane.turn(1)),
  d: () => active.cycleRisk(),
  f: () => panes.forEach((pane) => pane.leave()),
  z: () => (active.viewer.zoomed ? active.leave() : active.viewer.actualSize(active.photograph?.fovea)),
  "+": () => active.viewer.zoom(1.4),
  "=": () => active.viewer.zoom(1.4),
  "-": () => active.viewer.zoom(1 / 1.4),
  o: () => find("[name=other_finding]").focus(),
  m: () => find("[name=comment]").focus(),
  Escape: () => (panes.some((pane) => pane.viewer.zoomed) ? keys.f() : actions.leave()),
};

export async function open(id) {
  wanted = id;
  const early = preloaded.get(id);
  preloaded.delete(id);
  if (early) present(early);
  else blank();
  // Asked for even when preloaded: this is the view that is audited, and it may be newer.
  const study = await api(`studies/${id}`);
  if (wanted === id && JSON.stringify(study) !== JSON.stringify(early)) present(study);
}

export function close() {
  wanted = null;
  blank();
}

function blank() {
  draft = null;
  find("#study").inert = true;
}

export async function preload(id) {
  if (!id || preloaded.has(id)) return;
  const study = await api(`studies/${id}?preload=true`, { background: true });
  preloaded.set(id, study);
  if (preloaded.size > 4) preloaded.delete(preloaded.keys().next().value);
  for (const photograph of study.photographs.filter((each) => !each.absence).slice(0, 8)) {
    await picture(photograph, "screen");
  }
}

/** A study that changes under the reader is not swapped silently: they are asked to reload it. */
export async function refresh() {
  const asked = draft;
  if (!asked || signing) return;
  const { revision, obstacle, deliveries } = await api(`studies/${asked.study.id}/progress`, { background: true });
  if (draft !== asked || signing) return;
  if (JSON.stringify(deliveries) !== JSON.stringify(draft.study.deliveries)) {
    draft.study.deliveries = deliveries;
    drawHistory(draft, actions.open);
  }
  if (draft.study.obstacle && (obstacle !== draft.study.obstacle || revision !== draft.study.revision)) {
    await open(wanted);
  } else if (revision !== draft.study.revision) {
    markStale();
  }
}

function present(study) {
  const before = drafts.get(study.id);
  drafts.delete(study.id);
  const resumed = before?.study.revision === study.revision && !study.obstacle;
  const opened = (draft = resumed ? before : new Draft(study, () => draft === opened && draw()));
  draft.study = study;
  const retyped = {};
  if (before && !resumed) {
    for (const field of ["comment", "other_finding"]) {
      const typed = before.review[field];
      if (typed !== before.study.corrections[field]) retyped[field] = typed;
    }
    toast("The study has changed. Check it, and enter any grades again.", "warning");
  }
  glanced = false;
  find("#study").inert = false;
  for (const field of findAll("#review [name]")) {
    field.value = retyped[field.name] ?? draft.review[field.name];
    field.disabled = Boolean(study.obstacle);
  }
  drawPatient(study);
  drawRemedies(study, () => open(study.id));
  drawNotice(study, actions.open);
  activate(panes[0]);
  enlarge(false); // or the left eye could be signed unseen
  const loading = sharedOut(study.photographs).map((own, at) => panes[at].open(opened, own));
  draw();
  for (const [field, text] of Object.entries(retyped)) draft.write(field, text);
  Promise.all(loading).then(() => {
    actions.shown(study.id);
    setTimeout(() => {
      if (draft !== opened) return;
      glanced = true;
      drawSign();
    }, GLANCE_MILLISECONDS);
  });
}

/** Each eye's own photographs; those of no known eye go to whichever side has fewer. */
function sharedOut(photographs) {
  const sides = panes.map((pane) => photographs.filter((each) => each.eye === pane.eye));
  const emptier = sides[0].length <= sides[1].length ? sides[0] : sides[1];
  emptier.push(...photographs.filter((each) => !each.eye));
  return sides;
}

function enlarge(single) {
  press(find("#enlarge"), find("#panes").classList.toggle("single", single));
}

function activate(pane) {
  active = pane;
  for (const each of panes) each.root.classList.toggle("active", each === pane);
}

async function stepLesion(step) {
  if (await active.step(step)) return;
  const other = panes[panes.indexOf(active) + step];
  if (other && (await other.step(step))) activate(other);
  else toast("No more lesions.");
}

function draw() {
  if (draft.edited) drafts.set(draft.study.id, draft);
  for (const pane of panes) pane.draw();
  drawOutcome(draft);
  drawHistory(draft, actions.open);
  drawSign();
}

function drawSign() {
  if (!draft) return;
  const { study, edited } = draft;
  const unchanged = study.state === "signed" && !edited;
  const again = ["signed", "reopened"].includes(study.state);
  const label = again ? "Sign amendment" : edited ? "Sign with changes" : "Agree and sign";
  fill(find("#sign span"), unchanged ? "Signed" : label);
  const seen = glanced && panes.every((pane) => pane.ready);
  find("#sign").disabled = !seen || unchanged || signing || draft.stale || Boolean(study.obstacle);
}

function markStale() {
  if (draft.stale) return;
  draft.stale = true;
  const reload = element("button", { onclick: () => open(wanted) }, "Show it ", element("kbd", "V"));
  reload.dataset.key = "v";
  fill(find("#notice"), "There is a newer version of this study.", reload);
  drawSign();
}

async function sign() {
  const signed = draft;
  signing = true;
  drawSign();
  try {
    await signed.settle().catch(() => {}); // the signature itself will say what is wrong
    await api(`studies/${signed.study.id}/sign`, { body: signed.body });
    drafts.delete(signed.study.id);
    toast(["Signed ", element("bdi", signed.study.patient.name), `: ${verdict(signed.outcome)[0]}`], "good");
    if (draft === signed) await actions.signed(signed.study.id);
  } catch (error) {
    if (error.status === 409 && draft === signed) markStale();
    throw error;
  } finally {
    signing = false;
    drawSign();
  }
}
