// One photograph on a canvas, with zoom and pan. Positions are in source pixels.

import { find } from "./dom.js";
import { drawMarks, lesionAt } from "./marks.js";
import { picture, survey } from "./pictures.js";

const LARGEST_SCALE = 8;
const REST_MILLISECONDS = 90;
const GAINS = [1, 1.8, 2.8];

export class Viewer {
  photograph = null;
  bitmap = null;
  #view = null; // {x, y, scale}; null fits the field to the canvas
  #frame = 0;
  #marked = null; // the view in which the marks were last drawn
  #moving = 0; // a timer, while the reader drags or turns the wheel

  /** `state()` gives what `drawMarks` needs; `onPick` gets a clicked lesion's index, or null. */
  constructor(root, state, onPick) {
    Object.assign(this, { root, state, canvas: find(".picture", root), marks: find(".marks", root) });
    new ResizeObserver(() => this.#paint()).observe(root);
    root.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.#move();
      this.zoom(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), this.#pointOf(event));
    });
    root.ondblclick = (event) => this.#view ? this.fit() : this.actualSize(this.#pointOf(event));
    root.onpointerdown = (down) => this.bitmap && !down.button && this.#drag(down, onPick);
  }

  /** The old picture goes at once: it must never stand beside another patient's name. */
  async show(photograph) {
    Object.assign(this, { photograph, bitmap: null, full: false, fault: null });
    this.#view = null;
    this.#paint();
    if (!photograph || photograph.absence) return;
    const outcome = await picture(photograph, "screen").then(
      (bitmap) => ({ bitmap, field: survey(bitmap) }),
      (error) => ({ fault: `The photograph did not load. ${error.message}` }),
    );
    if (this.photograph !== photograph) return;
    Object.assign(this, outcome);
    this.redraw();
  }

  get zoomed() {
    return this.#view !== null;
  }

  get view() {
    if (this.#view) return this.#view;
    const [left, top, right, bottom] = this.field.box.map((share, at) => share * this.#size[at % 2]);
    const { clientWidth, clientHeight } = this.root;
    const scale = Math.min(clientWidth / (right - left), clientHeight / (bottom - top));
    return { x: (left + right) / 2, y: (top + bottom) / 2, scale };
  }

  fit() {
    this.#view = null;
    this.redraw();
  }

  actualSize(point) {
    if (this.bitmap) this.zoom(Math.max(1 / devicePixelRatio / this.view.scale, 2), point);
  }

  zoom(factor, point) {
    if (!this.bitmap) return;
    const { x, y, scale } = this.view;
    const [px, py] = point ?? [x, y];
    const step = Math.min(factor, LARGEST_SCALE / scale);
    this.#view = null;
    if (scale * step > this.view.scale) {
      this.#look(px + (x - px) / step, py + (y - py) / step, scale * step);
    }
    this.redraw();
  }

  /** Centre a box, close enough to judge what is in it. */
  visit([x, y, width, height]) {
    if (!this.bitmap) return;
    const wanted = this.#view?.scale ?? this.view.scale * 4;
    const room = Math.min(this.root.clientWidth / width, this.root.clientHeight / height);
    this.#look(x + width / 2, y + height / 2, Math.min(wanted, 0.7 * room));
  }

  pan(right, down) {
    if (!this.#view) return;
    const { x, y, scale } = this.#view;
    this.#look(x + right / scale, y + down / scale, scale);
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.#paint());
  }

  get #size() {
    return this.photograph.size ?? [this.bitmap.width, this.bitmap.height];
  }

  #look(x, y, scale) {
    const inside = (value, limit) => Math.min(Math.max(value, 0), limit);
    this.#view = { x: inside(x, this.#size[0]), y: inside(y, this.#size[1]), scale };
    this.redraw();
  }

  #pointOf({ clientX, clientY }) {
    if (!this.bitmap) return null;
    const { left, top, width, height } = this.root.getBoundingClientRect();
    const { x, y, scale } = this.view;
    return [x + (clientX - left - width / 2) / scale, y + (clientY - top - height / 2) / scale];
  }

  #drag(down, onPick) {
    let last = down;
    this.root.setPointerCapture(down.pointerId);
    this.root.onpointermove = (move) => {
      this.#move();
      this.pan(last.clientX - move.clientX, last.clientY - move.clientY);
      last = move;
    };
    this.root.onlostpointercapture = () => {
      this.root.onpointermove = null;
      if (!this.bitmap || Math.hypot(last.clientX - down.clientX, last.clientY - down.clientY) > 4) return;
      onPick(lesionAt(this.photograph, this.#pointOf(down), this.view.scale, this.state().shown));
    };
  }

  #paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const image = this.#cleared(this.canvas);
    this.#paintMarks();
    find(".scale", this.root).textContent = "";
    if (!this.bitmap || !this.root.clientWidth) return;
    const { scale } = this.view;
    image.imageSmoothingQuality = this.#view ? "low" : "medium";
    image.drawImage(this.bitmap, 0, 0, ...this.#size);
    this.#filter(this.state().shown);
    const coarse = this.bitmap.width < this.#size[0] * Math.min(scale * devicePixelRatio, 1);
    const zoom = `${Math.round(100 * scale * devicePixelRatio)}%`;
    find(".scale", this.root).textContent = coarse ? `${zoom} · loading detail` : zoom;
    if (coarse && !this.full) this.#loadFull();
  }

  #move() {
    clearTimeout(this.#moving);
    this.#moving = setTimeout(() => {
      this.#moving = 0;
      this.redraw();
    }, REST_MILLISECONDS);
  }

  /** Hundreds of marks take longer than a frame, so in motion the last drawing is moved along. */
  #paintMarks() {
    const [then, now] = [this.#marked, this.bitmap && this.view];
    if (this.#moving && then && now) {
      const [x, y] = [(then.x - now.x) * now.scale, (then.y - now.y) * now.scale];
      this.marks.style.transform = `translate(${x}px, ${y}px) scale(${now.scale / then.scale})`;
      return;
    }
    this.marks.style.transform = "";
    this.#marked = now;
    const context = this.#cleared(this.marks);
    if (now?.scale) drawMarks(context, now.scale, this.photograph, this.state());
  }

  #cleared(canvas) {
    const [width, height] = [this.root.clientWidth, this.root.clientHeight].map((side) =>
      Math.round(side * devicePixelRatio),
    );
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    if (!this.bitmap) return context;
    const { x, y, scale } = this.view;
    const step = scale * devicePixelRatio;
    context.setTransform(step, 0, 0, step, width / 2 - x * step, height / 2 - y * step);
    return context;
  }

  /** Red-free is the green channel alone. Contrast turns about the field's median. */
  #filter({ redFree, contrast }) {
    const { median, highlight } = this.field;
    const brightest = redFree ? 1 : 0;
    const lift = Math.max(Math.min(0.5 / median[brightest], 1 / highlight[brightest]), 1);
    const rows = [0, 1, 2].map((channel) => {
      const source = redFree ? 1 : channel;
      const row = [0, 0, 0, 0, median[source] * lift * (1 - GAINS[contrast])];
      row[source] = lift * GAINS[contrast];
      return row;
    });
    find("feColorMatrix", this.root).setAttribute("values", [...rows.flat(), 0, 0, 0, 1, 0].join(" "));
    this.canvas.style.filter = redFree || contrast ? `url(#${find("filter", this.root).id})` : "";
  }

  async #loadFull() {
    const { photograph } = this;
    this.full = true;
    const bitmap = await picture(photograph, "full");
    if (this.photograph !== photograph) return;
    this.bitmap = bitmap;
    this.redraw();
  }
}
