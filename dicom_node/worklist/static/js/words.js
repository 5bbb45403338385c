// How findings, states and times are written.

import { element, find } from "./dom.js";

/** The reports' own words and colours, which the page is given by the node. */
export const WORDS = JSON.parse(find("#words").textContent);
export const EYES = { R: "Right eye", L: "Left eye" };

const STATES = {
  unsigned: ["Unsigned", "plain"],
  reopened: ["Changed since signing", "warning"],
  held: ["Held", "warning"],
  signed: ["Signed", "good"],
  withdrawn: ["Withdrawn", "quiet"],
};
const DELIVERIES = {
  refused: ["Refused", "urgent"],
  held: ["Held", "warning"],
  retrying: ["Retrying", "warning"],
  pending: ["Sending", "plain"],
  awaiting_review: ["After review", "quiet"],
  sent: ["Sent", "quiet"],
  superseded: ["Superseded", "quiet"],
};

export const awaitsReview = (study) => ["unsigned", "reopened"].includes(study.state);

const toned = ([text, tone]) => element(`span.${tone}`, text);
export const reviewState = (state) => toned(STATES[state] ?? ["No report", "quiet"]);
export const deliveryState = (state) => toned(DELIVERIES[state] ?? ["–", "quiet"]);
export const patientName = (patient) => element("bdi", patient.name || "(no name)");
export const count = (number) => number.toLocaleString();
export const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

/** The short label and the tone of a study's result. */
export function verdict({ result, urgency }) {
  if (urgency === "urgent") return ["Urgent", "urgent"];
  if (result === "refer") return ["Refer", "refer"];
  if (result === "incomplete") return ["Incomplete", "incomplete"];
  if (result === "no_refer") return ["No referral", "good"];
  return ["No result", "quiet"];
}

export function badge(outcome) {
  const [text, tone] = verdict(outcome);
  return element(`span.badge.${tone}`, text);
}

export function grade(value) {
  if (value == null) return element("span.quiet", "Not graded");
  return element("span", element(`b.grade.grade-${value}`, value), WORDS.grades[value]);
}

const format = (options) => new Intl.DateTimeFormat(undefined, options).format;
const DAY = { day: "numeric", month: "short", year: "numeric" };
const [localDay, calendarDay] = [format(DAY), format({ ...DAY, timeZone: "UTC" })];
const clock = format({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

/** A date with no time, such as a birth date, is the same in every time zone. */
export const day = (date) => date && calendarDay(new Date(date));
export const moment = (time) => time && `${localDay(new Date(time))} ${clock(new Date(time))}`;

export function since(time) {
  const minutes = Math.max(0, Math.floor((Date.now() - new Date(time)) / 60000));
  if (minutes < 60) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}
