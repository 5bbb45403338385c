// A reader's unsigned changes to one study. The node works out what they would mean.

import { api } from "./api.js";

export class Draft {
  edited = false;
  stale = false;
  #latest = 0;

  constructor(study, onChange) {
    Object.assign(this, { study, onChange, outcome: study.outcome });
    this.review = structuredClone(study.corrections);
  }

  get body() {
    return { ...this.review, revision: this.study.revision };
  }

  eye(eye) {
    return this.outcome.eyes[eye] && { ...this.outcome.eyes[eye], ...this.review.readings[eye] };
  }

  canRead(eye) {
    return !this.study.obstacle && this.#photographsOf(eye).some((each) => each.status !== "failed");
  }

  corrects(eye) {
    return eye in this.review.readings || this.#photographsOf(eye).some((each) => this.rejectedIn(each).length);
  }

  rejectedIn(photograph) {
    return this.review.rejected[photograph.id] ?? [];
  }

  read(eye, field, value) {
    if (!this.canRead(eye) || this.eye(eye)[field] === value) return;
    const { dr_grade, dme_risk } = { ...this.eye(eye), [field]: value };
    const reading = { dr_grade, dme_risk };
    if (dr_grade === null && dme_risk === 0) reading.dme_risk = null;
    // An eye with no referable retinopathy has no exudate; the model's must not keep it referred.
    if (field === "dr_grade" && [0, 1].includes(value) && dme_risk) reading.dme_risk = 0;
    this.review.readings[eye] = reading;
    this.#changed();
  }

  toggle(photograph, index) {
    const rejected = this.rejectedIn(photograph);
    this.review.rejected[photograph.id] = rejected.includes(index)
      ? rejected.filter((each) => each !== index)
      : [...rejected, index];
    this.#changed();
  }

  forget(eye) {
    delete this.review.readings[eye];
    for (const { id } of this.#photographsOf(eye)) delete this.review.rejected[id];
    this.#changed();
  }

  write(field, text) {
    this.review[field] = text;
    this.edited = true;
    if (field === "comment") this.onChange();
    else this.#changed();
  }

  /** Resolves once the outcome on show is that of every change so far. */
  async settle() {
    await this.pending;
  }

  #photographsOf(eye) {
    return this.study.photographs.filter((each) => each.eye === eye);
  }

  #changed() {
    this.edited = true;
    this.onChange();
    this.pending = this.#preview(++this.#latest);
  }

  async #preview(ticket) {
    const outcome = await api(`studies/${this.study.id}/preview`, { body: this.body });
    if (ticket !== this.#latest) return;
    this.outcome = outcome;
    this.onChange();
  }
}
