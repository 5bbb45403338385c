// The words around the photographs: whose they are, the result, and the study's history.

import { element, fill, find } from "./dom.js";
import * as words from "./words.js";

export function drawPatient(study) {
  const { patient } = study;
  const fact = (label, value) => value && element("span", element("small", label), element("bdi", value));
  fill(
    find("#patient"),
    element("h1", words.patientName(patient)),
    fact("ID", patient.id),
    fact("Born", words.day(patient.birth_date)),
    fact("Sex", patient.sex),
    fact("Accession", study.accession),
    fact("Taken", words.day(study.taken)),
  );
  fill(find("#state"), words.reviewState(study.state));
  const pdf = find("#pdf");
  pdf.href = `/api/studies/${study.id}/report.pdf`;
  pdf.hidden = !study.versions.length || Boolean(study.hold);
}

export function drawNotice(study, open) {
  const twin = study.twin_id ?? study.copied_by;
  const sentences = [
    study.obstacle,
    study.state === "reopened" && "This study has changed since it was signed. Nothing is sent until it is signed again.",
    twin && "A photograph here is also in another study, under another patient or eye.",
  ];
  fill(
    find("#notice"),
    sentences.filter(Boolean).join(" "),
    twin && element("button", { onclick: () => open(twin) }, `Open study ${twin}`),
  );
}

export function drawOutcome({ study, outcome }) {
  const tone = words.verdict(outcome)[1];
  const differs = words.verdict(study.model)[0] !== words.verdict(outcome)[0];
  const [headline, qualifier] = words.WORDS.results[outcome.result].split(/[;:] /);
  const card = find("#outcome");
  card.className = tone;
  card.hidden = Boolean(study.obstacle);
  fill(
    card,
    element("h2", outcome.urgency ? `Refer: ${outcome.urgency}` : headline),
    qualifier && element("p.reason", qualifier),
    outcome.reason && element("p.reason", outcome.reason),
    element("p", outcome.advice),
    differs && element("p.quiet", "The model said ", words.badge(study.model)),
  );
}

export function drawHistory({ study, outcome }, open) {
  const section = (title, items) => items.length > 0 && element("section", element("h3", title), items);
  fill(
    find("#history"),
    element(
      "section",
      element("h3", "Earlier studies"),
      study.earlier.map((each) => earlier(each, outcome, open)),
      !study.earlier.length && element("p.quiet", study.hold ? "Not shown while it is held" : "None on this node"),
    ),
    section("Report", study.versions.toReversed().map(version)),
    section("Delivery", study.deliveries.map(delivery)),
    section("Source", [
      element("p.quiet", study.source.join(" · ")),
      element("p.quiet", `Study ${study.id}, received ${words.moment(study.received)}`),
    ]),
  );
}

function earlier({ id, taken, signed, outcome }, now, open) {
  const eye = (side) => {
    const [then, present] = [outcome, now].map((each) => each.eyes[side]?.dr_grade ?? null);
    const trend = then === null || present === null ? 0 : Math.sign(present - then);
    const text = `${side} ${then ?? "–"} → ${present ?? "–"}${["\u00a0better", "", "\u00a0worse"][trend + 1]}`;
    return element(`span.${["good", "quiet", "urgent"][trend + 1]}`, text);
  };
  return element(
    "button.earlier",
    { onclick: () => open(id) },
    element("span", words.day(taken), !signed && element("small", "unsigned")),
    words.badge(outcome),
    eye("R"),
    eye("L"),
  );
}

function version({ number, status, issued, clinician, comment }) {
  return element(
    "div.entry",
    element("p", element("span", `v${number} ${status}`), element("span.quiet", words.moment(issued))),
    clinician && element("p.quiet", element("bdi", clinician)),
    comment && element("p.comment", comment),
  );
}

function delivery({ destination, state, cause }) {
  return element(
    "div.entry",
    element("p", element("span", destination), words.deliveryState(state)),
    cause && element("p.quiet", cause),
  );
}
