// The list of studies. Searches travel in the request's body, never in a URL.

import { api } from "./api.js";
import { element, fill, find, findAll, press } from "./dom.js";
import * as words from "./words.js";

const query = { show: "to_read", result: null, days: null, order: "priority", text: "", page: 1 };
const search = find("#search");
let page = { studies: [], pages: 1, digest: null };
let selected = null;
let latest = 0;
let actions;

export const studies = () => page.studies;

export function start(given) {
  actions = given;
  for (const tab of findAll("[data-show]")) tab.onclick = () => change({ show: tab.dataset.show });
  for (const menu of findAll("#list select")) {
    menu.onchange = () => change({ [menu.name]: menu.value || null });
  }
  let typing;
  search.oninput = () => {
    clearTimeout(typing);
    // Someone looking for a patient wants them found, signed or not.
    const show = search.value.trim() ? (query.text ? query.show : "all") : "to_read";
    typing = setTimeout(() => change({ text: search.value.trim(), show }), 120);
  };
  find("#newer").onclick = () => change({ page: query.page - 1 });
  find("#older").onclick = () => change({ page: query.page + 1 });
}

export const keys = {
  j: () => move(1),
  k: () => move(-1),
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  Enter: () => selected && actions.open(selected),
  "/": () => search.select(),
};

function change(changes) {
  Object.assign(query, { page: 1 }, changes);
  selected = null;
  return refresh();
}

export async function refresh(background = false) {
  const ticket = ++latest;
  const known = background ? page.digest : null;
  const found = await api("studies/search", { body: { ...query, known }, background });
  if (ticket !== latest) return;
  if (found) page = found;
  query.page = page.page;
  if (found) draw();
  for (const time of findAll("#rows time")) time.textContent = words.since(time.dateTime);
}

/** The study `step` rows from this one, turning the page if need be. */
export async function beside(id, step) {
  const next = page.studies[page.studies.findIndex((study) => study.id === id) + step];
  const turned = query.page + step;
  if (next || turned < 1 || turned > page.pages) return next?.id;
  await change({ page: turned });
  return page.studies.at(step > 0 ? 0 : -1)?.id;
}

export function select(id) {
  selected = page.studies.some((study) => study.id === id) ? id : page.studies[0]?.id;
  for (const row of find("#rows").rows) row.classList.toggle("selected", row.study === selected);
}

async function move(step) {
  select((await beside(selected, step)) ?? selected);
  find("#rows .selected")?.scrollIntoView({ block: "nearest" });
}

function draw() {
  for (const tab of findAll("[data-show]")) press(tab, tab.dataset.show === query.show);
  for (const figure of findAll(".to-read")) fill(figure, words.count(page.to_read));
  fill(find("#held"), page.held > 0 && words.count(page.held));
  fill(find("#urgent"), `${words.count(page.urgent)} urgent unsigned`).hidden = !page.urgent;
  document.title = `${page.urgent ? `(${page.urgent} urgent) ` : ""}Retinode`;
  fill(find("#rows"), page.studies.map(row));
  const idle = query.show === "to_read" && !query.text && !query.result && !query.days;
  fill(find("#nothing"), idle ? "Nothing to read. New studies appear here." : "No study matches.");
  find("#nothing").hidden = page.total > 0;
  const total = `${words.count(page.total)} ${page.total === 1 ? "study" : "studies"}`;
  fill(find("#range"), `${total} · page ${page.page} of ${words.count(page.pages)}`);
  find("#newer").disabled = page.page <= 1;
  find("#older").disabled = page.page >= page.pages;
  select(selected);
}

function row(study) {
  const open = words.awaitsReview(study) || study.state === "held";
  const eye = (side) => {
    const { dr_grade, dme_risk } = study.eyes[side];
    return element("td", words.grade(dr_grade), dme_risk > 0 && element("small", `DME ${dme_risk}`));
  };
  return element(
    open && study.urgency === "urgent" ? "tr.pressing" : "tr",
    { study: study.id, onclick: () => actions.open(study.id) },
    element("td", words.badge(study)),
    element("td.name", words.patientName(study.patient)),
    element("td", study.patient.id),
    element("td", study.accession),
    element("td", words.moment(study.received)),
    element("td.waiting", open && element("time", { dateTime: study.received })),
    eye("R"),
    eye("L"),
    element(
      "td",
      study.worse_since_signing ? element("b.urgent", "Worse since signing") : words.reviewState(study.state),
      study.signed_by && element("small", study.signed_by),
      study.opened_by && element("small", `opened by ${study.opened_by}`),
    ),
    element("td", words.deliveryState(study.delivery)),
  );
}
