// A reader's unsigned changes to one study. The node works out what they would mean.

import { api } from "./api.js";

/** An eye of grade 0 or 1 has no exudate, and in an ungradable one it cannot be ruled out. */
function riskAt(grade, risk) {
  if (grade === null) return risk || null;
  return grade < 2 && risk ? 0 : risk;
}

export class Draft {
  edited = false;
  stale = false;
  #latest = 0;
  #risks = {}; // each eye's DME risk before a grade overruled it, so that a slip can be undone

  constructor(study, onChange) {
    Object.assign(this, { study, onChange, outcome: study.outcome });
    this.review = structuredClone(study.corrections);
  }

  get body() {
    const rejected = this.study.photographs.map((each) => [each.id, this.rejectedIn(each)]);
    return { ...this.review, rejected: Object.fromEntries(rejected), revision: this.study.revision };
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

  /** Those that the reader rejected, and those that their grade rules out. */
  rejectedIn(photograph) {
    const chosen = new Set(this.review.rejected[photograph.id]);
    return [...photograph.lesions.keys()].filter((index) => chosen.has(index) || this.rulesOut(photograph, index));
  }

  /** Grade 0 means no lesion, and grade 1 microaneurysms only. */
  rulesOut({ eye, lesions }, index) {
    const grade = this.review.readings[eye]?.dr_grade;
    return grade === 0 || (grade === 1 && lesions[index].kind !== "microaneurysm");
  }

  read(eye, field, value) {
    if (!this.canRead(eye) || this.eye(eye)[field] === value) return;
    const { dr_grade, dme_risk } = { ...this.eye(eye), [field]: value };
    if (field === "dme_risk" || !(eye in this.#risks)) this.#risks[eye] = dme_risk;
    const risk = field === "dme_risk" ? value : riskAt(dr_grade, this.#risks[eye]);
    this.review.readings[eye] = { dr_grade, dme_risk: risk };
    this.#changed();
  }

  toggle(photograph, index) {
    const rejected = this.review.rejected[photograph.id] ?? [];
    this.review.rejected[photograph.id] = rejected.includes(index)
      ? rejected.filter((each) => each !== index)
      : [...rejected, index];
    this.#changed();
  }

  forget(eye) {
    delete this.review.readings[eye];
    delete this.#risks[eye];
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
