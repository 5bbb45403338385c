// Doubts about whose study this is, and the administrator's buttons.

import { api } from "./api.js";
import { ask, element, fill, find } from "./dom.js";
import { EYES, day, moment, patientName } from "./words.js";

const isAdmin = document.body.dataset.role === "admin";

/** What an image of a held study says about itself. */
export function claimed({ image_id, patient, eye }) {
  const facts = [patient.id, patient.issuer, day(patient.birth_date), EYES[eye]].filter(Boolean);
  return [`#${image_id} `, patientName(patient), ` · ${facts.join(" · ")}`];
}

export function drawRemedies(study, reopen) {
  const action = (label, path, question, body, extra = () => ({})) => {
    const onclick = async () => {
      const answer = await ask(question, [element("p", element("b", patientName(study.patient))), body()], label);
      if (!answer) return;
      await api(`studies/${study.id}/${path}`, { body: { revision: study.revision, ...extra(answer) } });
      await reopen();
    };
    return element("button", { onclick }, label);
  };
  const says = (text) => () => element("p", text);
  const withdrawn = study.state === "withdrawn";
  const decisions = [
    (study.hold === "correction" || (!study.hold && study.twin_id)) &&
      action("Confirm correction", "confirm-correction", "Are the photographs right as they were sent last?",
        says("The report on the earlier copies is withdrawn, and a new one is issued.")),
    study.hold &&
      action("Release", "release", "Which photographs are wrong?", () => study.claims.map((each) => choice(each, study)),
        (answer) => ({ wrong_images: answer.getAll("image").map(Number) })),
    !study.hold && study.twin_id &&
      action("Both are right", "dismiss-twin", "Let both studies stand?", says("Neither report changes.")),
  ].filter(Boolean);
  fill(
    find("#remedies"),
    study.hold &&
      element("section", element("h3", "The photographs say"), study.claims.map((each) => element("p", claimed(each)))),
    isAdmin && decisions.length > 0 && element("section", element("div.buttons", decisions)),
  );
  const reason = () => [
    element("p", "Every system that has this report is told to disregard it."),
    element("label", "Reason", element("input", { name: "reason", required: true, pattern: ".*\\S.*", maxLength: 200 })),
  ];
  const again = withdrawn
    ? "The study is brought back, and a new report is issued for this patient."
    : "Findings that differ make a new version, or return a signed study to the worklist.";
  fill(
    find("#administer"),
    isAdmin &&
      element(
        "section",
        element(
          "div.buttons",
          action("Reanalyse", "reanalyse", "Analyse the photographs again?", says(again)),
          !withdrawn &&
            action("Withdraw", "withdraw", "Withdraw this study as the wrong patient's?", reason,
              (answer) => ({ reason: answer.get("reason") })),
          element("a.button", { href: `/admin?study=${study.id}#audit` }, "Audit"),
        ),
      ),
  );
}

function choice(claim, study) {
  const where = claim.study_id === study.id ? "" : `, in study ${claim.study_id}`;
  return element(
    "label.choice",
    element("input", { type: "checkbox", name: "image", value: claim.image_id }),
    element("span", claimed(claim), element("p.quiet", `Received ${moment(claim.received)}${where}`)),
  );
}
