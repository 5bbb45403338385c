// The audit trail.

import { api } from "./api.js";
import { element, fill, find, table } from "./dom.js";

const PAGE = 100;
const form = find("#audit-search");
let latest = 0;

export async function drawAudit(shown = []) {
  const ticket = ++latest;
  const body = {
    actor: form.elements.actor.value.trim() || null,
    study_id: form.elements.study_id.valueAsNumber || null,
    routine: form.elements.routine.checked,
    before: shown.at(-1)?.id ?? null,
  };
  const found = await api("audit/search", { body });
  if (ticket !== latest) return;
  const events = [...shown, ...found];
  const rows = events.map(({ at, actor, action, study_id: id, detail }) => [
    element("time", new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" })),
    actor,
    action,
    id && element("a", { href: `/studies/${id}` }, id),
    element("p.quiet", detail),
  ]);
  fill(find("#events"), table(["Time", "User", "Action", "Study", "Detail"], rows, "No event matches."));
  Object.assign(find("#more"), { hidden: found.length < PAGE, onclick: () => drawAudit(events) });
}

form.elements.study_id.value = new URLSearchParams(location.search).get("study") ?? "";
form.oninput = () => drawAudit();
form.onsubmit = (event) => event.preventDefault();
