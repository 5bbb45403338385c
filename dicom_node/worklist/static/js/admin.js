// The administrator's page: its tabs, and what needs attention.

import { api, poll, request } from "./api.js";
import { drawAudit } from "./audit.js";
import { element, fill, find, findAll, press, table, toast } from "./dom.js";
import { drawFigures } from "./figures.js";
import * as words from "./words.js";

const TABS = { attention: drawAttention, figures: drawFigures, audit: drawAudit };
let known = "";

function route() {
  const tab = Object.keys(TABS).find((name) => location.hash === `#${name}`) ?? "attention";
  for (const button of findAll("[data-tab]")) press(button, button.dataset.tab === tab);
  for (const panel of findAll("[data-panel]")) panel.hidden = panel.dataset.panel !== tab;
  TABS[tab]();
}

async function drawAttention(background = false) {
  const response = await request(`/api/attention?known=${encodeURIComponent(known)}`, { background });
  if (response.status === 204) return;
  known = response.headers.get("ETag");
  const { studies, deliveries, destinations } = await response.json();
  fill(find("#attention-count"), studies.length + deliveries.length || null);
  fill(
    find("#destinations"),
    table(
      ["Name", "State", "Gets reports", "Sent", "Last sent", "Sending", "Awaiting review", "Failed"],
      destinations.map(destination),
      "None is set up, so results stay in the data folder.",
    ),
  );
  fill(find("#stuck"), table(["Patient", "Received", "Cause", ""], studies.map(stuck), "None."));
  fill(
    find("#failed"),
    table(["Patient", "Destination", "State", "Cause", "Last attempt", ""], deliveries.map(failed), "None."),
  );
  Object.assign(find("#retry-all"), { hidden: deliveries.length < 2, onclick: () => retry(deliveries) });
}

function destination({ name, release, counts, last_sent, failing }) {
  const failures = counts.held + counts.refused + counts.retrying;
  const [state, tone] = failing ? ["Last delivery failed", "urgent"] : last_sent ? ["Working", "good"] : ["Nothing sent yet", "quiet"];
  return [
    element("b", name),
    element(`span.badge.${tone}`, state),
    release === "immediately" ? "Immediately" : "After review",
    words.count(counts.sent),
    words.moment(last_sent) ?? "–",
    words.count(counts.pending),
    words.count(counts.awaiting_review),
    element(failures ? "b.urgent" : "span", words.count(failures)),
  ];
}

const patientLink = (id, patient) => [
  element("a", { href: `/studies/${id}` }, words.patientName(patient)),
  element("small", patient.id),
];

function stuck({ id, patient, received, cause }) {
  const open = element("button", { onclick: () => location.assign(`/studies/${id}`) }, "Resolve");
  return [patientLink(id, patient), element("time", words.moment(received)), cause, open];
}

function failed(delivery) {
  return [
    patientLink(delivery.study_id, delivery.patient),
    [delivery.destination, element("small", `v${delivery.version}`)],
    words.deliveryState(delivery.state),
    [element("p", delivery.cause), element("p.quiet", delivery.detail)],
    [element("time", words.moment(delivery.tried)), element("small", `×${delivery.attempts}`)],
    element("button", { onclick: () => retry([delivery]) }, "Retry"),
  ];
}

async function retry(deliveries) {
  const outcomes = await Promise.allSettled(deliveries.map(({ id }) => api(`deliveries/${id}/retry`, { body: {} })));
  const refusal = outcomes.find((outcome) => outcome.reason)?.reason;
  toast(refusal?.message ?? "Sending again.", refusal && "urgent");
  await drawAttention();
}

for (const button of findAll("[data-tab]")) button.onclick = () => (location.hash = button.dataset.tab);
addEventListener("hashchange", route);
poll(() => drawAttention(true));
route();
