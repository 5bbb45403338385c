// One eye: its photographs, its lesions one by one, and the reader's grade.

import { element, fill, find, findAll, press } from "./dom.js";
import { centre } from "./marks.js";
import { picture } from "./pictures.js";
import { claimed } from "./remedies.js";
import { Viewer } from "./viewer.js";
import { EYES, WORDS } from "./words.js";

const THUMBNAILS = 6;

export class Pane {
  photographs = [];
  current = null; // the index of the lesion being looked at

  constructor(root, shown, onChange) {
    Object.assign(this, { root, shown, onChange, eye: root.dataset.eye });
    this.viewer = new Viewer(
      find(".viewer", root),
      () => ({ shown, current: this.current, rejected: new Set(this.draft.rejectedIn(this.photograph)) }),
      (index) => this.#pick(index),
    );
    for (const button of findAll("[data-field]", root)) {
      const { field, value } = button.dataset;
      button.onclick = () => this.draft.read(this.eye, field, JSON.parse(value));
    }
    find(".reject", root).onclick = () => this.draft.toggle(this.photograph, this.current);
    find(".reset", root).onclick = () => this.draft.forget(this.eye);
  }

  get photograph() {
    return this.viewer.photograph;
  }

  /** Whether there is nothing left to load before the reader can have seen this eye. */
  get ready() {
    return Boolean(!this.photograph || this.photograph.absence || this.viewer.bitmap);
  }

  open(draft, photographs) {
    Object.assign(this, { draft, photographs, seen: new Set() });
    fill(find(".strip", this.root), photographs.length > 1 && photographs.map((each) => this.#thumbnail(each)));
    return this.#show(photographs[0] ?? null);
  }

  turn(step) {
    const { photographs } = this;
    if (photographs.length < 2) return;
    this.#show(photographs.at((photographs.indexOf(this.photograph) + step) % photographs.length));
  }

  /** Go to the next or the previous lesion on show. False when there is none left. */
  async step(step) {
    const stops = this.photographs.flatMap((photograph) => this.#stops(photograph));
    const here = stops.findIndex((stop) => stop.photograph === this.photograph && stop.index === this.current);
    const stop = here < 0 ? stops.at(step > 0 ? 0 : -1) : stops[here + step];
    if (stop && stop.photograph !== this.photograph) await this.#show(stop.photograph);
    if (stop && stop.photograph !== this.photograph) return true; // the reader has moved on
    if (stop) this.viewer.visit(stop.photograph.lesions[stop.index].box);
    else this.viewer.fit();
    this.#pick(stop?.index ?? null);
    return Boolean(stop);
  }

  leave() {
    this.viewer.fit();
    this.#pick(null);
  }

  cycleRisk() {
    const found = this.draft.eye(this.eye);
    if (!found) return;
    const risks = found.dr_grade === null ? [null, 1, 2] : [null, 0, 1, 2];
    this.draft.read(this.eye, "dme_risk", risks[(risks.indexOf(found.dme_risk) + 1) % risks.length]);
  }

  draw() {
    const { draft, eye, root } = this;
    const [found, model] = [draft.eye(eye), draft.study.model.eyes[eye]];
    for (const button of findAll("[data-field]", root)) {
      const { field, value } = button.dataset;
      press(button, found?.[field] === JSON.parse(value));
      button.classList.toggle("model", model?.[field] === JSON.parse(value));
      // Exudate cannot be ruled out in an eye that cannot be read.
      const impossible = field === "dme_risk" && value === "0" && found?.dr_grade === null;
      button.disabled = impossible || !draft.canRead(eye);
    }
    find(".reset", root).hidden = !draft.corrects(eye) || !draft.canRead(eye);
    const said = found ? (WORDS.grades[found.dr_grade] ?? "Ungradable") : "No photograph";
    fill(find(".said", root), said);
    const before = draft.study.earlier[0]?.outcome.eyes[eye]?.counts;
    for (const cell of findAll("[data-count]", root)) {
      const [now, then] = [found?.counts, before].map((counts) => counts?.[cell.dataset.count]);
      const change = now - then;
      const title = "Change since the last study";
      fill(cell, now ?? "–", Boolean(change) && element("small", { title }, change > 0 ? `+${change}` : `−${-change}`));
    }
    fill(find(".notes", root), this.#notes(found));
    this.#drawCaptions();
    this.viewer.redraw();
  }

  #notes(found) {
    const { photograph } = this;
    const note = (tone, text) => text && element(`span.${tone}`, text[0].toUpperCase() + text.slice(1));
    const quality = photograph && (photograph.reason ? `${photograph.status}: ${photograph.reason}` : null);
    const warnings = [quality, ...(photograph?.flags ?? [])].filter(Boolean);
    if (found?.reason && !warnings.join().includes(found.reason)) warnings.push(found.reason);
    if (this.draft.corrects(this.eye) && !this.draft.review.readings[this.eye]) {
      warnings.push("rejecting lesions leaves the grade as it is");
    }
    return [
      found?.dr_grade === null && found.referable && note("refer", "shows referable disease"),
      photograph?.status === "graded" && note("quiet", "gradable photograph"),
      found?.macular_involvement && note("refer", "macula involved"),
      found?.dme_risk === 2 && note("urgent", "exudate within 1 DD of the fovea"),
      warnings.map((text) => note("warning", text)),
    ];
  }

  #drawCaptions() {
    const { photograph, photographs, root } = this;
    const claim = this.draft.study.claims.find((each) => each.image_id === photograph?.image_id);
    const stray = photograph && photograph.eye !== this.eye;
    fill(
      find(".caption", root),
      element(stray ? "b.warning" : "b", stray ? (photograph.status === "skipped" ? "Other image" : "Eye unknown") : EYES[this.eye]),
      photographs.length > 1 && element("span", `${photographs.indexOf(photograph) + 1} of ${photographs.length}`),
      photograph?.new && element("span.warning", "New since signing"),
      claim && element("span.warning", claimed(claim)),
    );
    const absent = photograph ? (photograph.absence ?? this.viewer.fault) : `No photograph of the ${EYES[this.eye].toLowerCase()}`;
    fill(find(".absent", root), absent);
    findAll(".strip button", root).forEach((button, at) => {
      press(button, photographs[at] === photograph);
      button.classList.toggle("unseen", !this.seen.has(photographs[at]));
    });
    const lesion = photograph?.lesions[this.current];
    find(".lesion", root).hidden = !lesion;
    if (!lesion) return;
    const stops = this.#stops(photograph);
    const place = `${stops.findIndex((stop) => stop.index === this.current) + 1} of ${stops.length}`;
    const rejected = this.draft.rejectedIn(photograph).includes(this.current);
    const { label } = WORDS.lesions.find((each) => each.kind === lesion.kind);
    fill(find(".lesion output", root), element(rejected ? "s" : "b", label), element("span.quiet", place));
    fill(find(".reject span", root), rejected ? "Restore" : "Reject");
    find(".reject", root).disabled = !this.draft.canRead(this.eye) || this.draft.rulesOut(photograph, this.current);
  }

  /** Nearest the fovea first, since those bear most on the referral. */
  #stops(photograph) {
    const [x, y] = photograph.fovea ?? [0, 0];
    return photograph.lesions
      .map((lesion, index) => {
        const [across, down] = centre(lesion);
        return { photograph, index, kind: lesion.kind, far: Math.hypot(across - x, down - y) };
      })
      .filter((stop) => this.shown[stop.kind])
      .sort((a, b) => a.far - b.far);
  }

  #pick(index) {
    this.current = index;
    this.draw();
  }

  async #show(photograph) {
    this.current = null;
    this.seen.add(photograph);
    const loading = this.viewer.show(photograph);
    this.draw();
    this.onChange();
    await loading;
    this.draw();
    this.onChange();
  }

  #thumbnail(photograph) {
    const canvas = element("canvas", { width: 132, height: 88 });
    if (!photograph.absence && this.photographs.indexOf(photograph) < THUMBNAILS) {
      picture(photograph, "screen").then((bitmap) => {
        const width = (88 * bitmap.width) / bitmap.height;
        canvas.getContext("2d").drawImage(bitmap, (132 - width) / 2, 0, width, 88);
      });
    }
    const label = photograph.eye ? (photograph.dr_grade ?? "U") : "?";
    const title = `Photograph ${this.photographs.indexOf(photograph) + 1}: ${photograph.status}`;
    return element("button", { title, onclick: () => this.#show(photograph) }, canvas, element("b", label));
  }
}
