// Volume, agreement and image quality.

import { api } from "./api.js";
import { element, fill, find, table } from "./dom.js";
import { WORDS, count, day, percent } from "./words.js";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const figure = (value, label, tone = "") => element("div", element(`b.${tone}`, value), element("span", label));

export async function drawFigures() {
  const { days, cameras, agreement } = await api(`statistics?days=${find("#days").value}`);
  fill(find("#volume"), volume(days));
  fill(find("#agreement"), agreed(agreement));
  const rows = cameras.map(({ camera, caller, photographs, ungradable, failed }) => [
    [camera || "(not named)", element("small", caller)],
    count(photographs),
    [percent(ungradable, photographs), element("small", count(ungradable))],
    count(failed),
  ]);
  fill(find("#cameras"), table(["Camera", "Photographs", "Ungradable", "Unreadable"], rows, "No photographs."));
}

function volume(days) {
  const [studies, referred, incomplete] = ["studies", "referred", "incomplete"].map((key) =>
    sum(days.map((each) => each[key])),
  );
  const busiest = Math.max(...days.map((each) => each.studies));
  const part = (tone, number) => {
    const bar = element(`i.${tone}`);
    bar.style.height = `${(100 * number) / (busiest || 1)}%`;
    return bar;
  };
  const column = (each) =>
    element(
      "div",
      { title: `${day(each.day)}: ${each.studies} studies, ${each.referred} referred, ${each.incomplete} incomplete` },
      part("refer", each.referred),
      part("incomplete", each.incomplete),
      part("good", each.studies - each.referred - each.incomplete),
    );
  return [
    element(
      "div.figures",
      figure(count(studies), "studies"),
      figure(percent(referred, studies), "referred", "refer"),
      figure(percent(incomplete, studies), "incomplete", "incomplete"),
      figure(percent(studies - referred - incomplete, studies), "neither", "good"),
      figure(count(busiest), "on the busiest day"),
    ),
    element("div.bars", days.map(column)),
    element("div.axis", element("span", day(days[0].day)), element("span", day(days.at(-1).day))),
  ];
}

function agreed({ signed, same_result, referred_by_reader_only, referred_by_model_only, grades }) {
  if (!signed) return element("p.empty", "No signed study in this period.");
  const names = [...WORDS.grades, "Not graded"];
  const cell = (eyes, same) => element(!eyes ? "span.quiet" : same ? "b.good" : "b.warning", eyes ? count(eyes) : "·");
  return [
    element(
      "div.figures",
      figure(percent(same_result, signed), `same result, of ${count(signed)} signed`),
      figure(count(referred_by_reader_only), "referred by reader only"),
      figure(count(referred_by_model_only), "referred by model only"),
    ),
    table(
      ["Eyes: model ↓ reader →", 0, 1, 2, 3, 4, "–"],
      grades.map((row, model) => [names[model], ...row.map((eyes, reader) => cell(eyes, reader === model))]),
    ),
  ];
}

find("#days").onchange = drawFigures;
