// The reading station: the list and the study in one page, so that the next study opens at once.

import { poll } from "./api.js";
import { find, toast } from "./dom.js";
import { listen } from "./keys.js";
import * as list from "./list.js";
import * as study from "./study.js";
import { awaitsReview } from "./words.js";

function go(id) {
  history.pushState(null, "", id ? `/studies/${id}` : "/");
  return route();
}

async function route() {
  const id = Number(location.pathname.match(/^\/studies\/(\d+)$/)?.[1]);
  document.body.classList.toggle("reading", Boolean(id));
  if (id) {
    list.select(id);
    await study.open(id).catch((error) => {
      if (study.openId() === id && find("#study").inert) go(); // nothing to show
      throw error;
    });
  } else {
    study.close();
    await list.refresh();
    find("#rows .selected")?.scrollIntoView({ block: "nearest" });
    await study.preload(list.studies().find(isFree)?.id);
  }
}

const isFree = (row) => awaitsReview(row) && !row.opened_by;

/** The next study to read below this one in the list, else the first. */
function following(id) {
  const rows = list.studies();
  const at = rows.findIndex((row) => row.id === id);
  return [...rows.slice(at + 1), ...rows.slice(0, Math.max(at, 0))].find(isFree)?.id;
}

async function step(by) {
  const id = await list.beside(study.openId(), by);
  if (id) await go(id);
  else toast(by > 0 ? "This is the last study in the list." : "This is the first study in the list.");
}

/** An urgent study that has just arrived goes first, and a colleague's is passed over. */
async function signed(id) {
  const before = list.studies().map((row) => row.id);
  await list.refresh();
  const rows = list.studies().filter(isFree);
  const pressing = (row) => row.urgency === "urgent" || row.worse_since_signing;
  const arrived = rows.find((row) => pressing(row) && !before.includes(row.id));
  const next = rows.find((row) => before.indexOf(row.id) > before.indexOf(id));
  await go((next && pressing(next) ? next : (arrived ?? next ?? rows[0]))?.id);
}

list.start({ open: go });
study.start({ open: go, leave: () => go(), signed, shown: (id) => study.preload(following(id)) });
find("#back").onclick = () => go();
find("#next").onclick = () => step(1);
find("#previous").onclick = () => step(-1);
for (const button of document.querySelectorAll(".help")) button.onclick = () => find("#help").showModal();
find("#help").onclick = () => find("#help").close();
listen(() => (study.openId() ? (find("#study").inert ? { Escape: () => go() } : study.keys) : list.keys));
addEventListener("popstate", route);
poll(() => (study.openId() ? study.refresh() : list.refresh(true)));
if (location.pathname !== "/") await list.refresh();
route();
