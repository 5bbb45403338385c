"""Referral, grade, anatomy and robustness: the measures that need no mask."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from inference.findings import REFERABLE_GRADE, Eye, Grade, Point, Result
from inference.rollup import Advice, roll_up
from inference.training import metrics
from inference.training.metrics import Bootstrap
from inference.training.outcomes import Decision, Outcome
from inference.training.tables import AMOUNT, SCORE, Measure, Table

HEALTHY = (Grade.NONE,)
NOT_REFERABLE = tuple(grade for grade in Grade if grade < REFERABLE_GRADE)
REFERABLE = tuple(grade for grade in Grade if grade >= REFERABLE_GRADE)
SIGHT_THREATENING = (Grade.SEVERE, Grade.PROLIFERATIVE)

Outcomes = Sequence[Outcome]
Altered = Mapping[str, Sequence[Outcome | None]]


def referral(outcomes: Outcomes, bootstrap: Bootstrap) -> Table:
    def share(key: str, decision: Decision, grades: Collection[Grade]) -> Measure:
        answers = [o.decision is decision if o.true_grade in grades else None for o in outcomes]
        return Measure(key, bootstrap.share(answers))

    area = metrics.auc(
        [o.true_grade in REFERABLE for o in outcomes],
        [o.findings.referable_score or 0 for o in outcomes],
    )
    return Table.listing(
        "Referral",
        "An ungradable photograph that is not referred counts against sensitivity and specificity.",
        {
            "Sensitivity: grades 2 to 4 referred": share(
                "sensitivity", Decision.REFERRED, REFERABLE
            ),
            "Specificity: grade 0 cleared": share("specificity_grade_0", Decision.CLEARED, HEALTHY),
            "Specificity: grades 0 and 1 cleared": share(
                "specificity", Decision.CLEARED, NOT_REFERABLE
            ),
            "Grade 3 or 4 cleared": share(
                "grade_3_or_4_cleared", Decision.CLEARED, SIGHT_THREATENING
            ),
            "Accepted as gradable": Measure(
                "gradable", bootstrap.share([o.graded for o in outcomes])
            ),
            "Referable AUC": Measure(
                "auc", bootstrap.estimate(area, [_has_roc_point(o) for o in outcomes]), SCORE
            ),
        },
    )


def decisions(outcomes: Outcomes, bootstrap: Bootstrap) -> Table:
    groups = {f"grade_{grade}": f"{grade} {grade.name.lower()}" for grade in Grade}
    groups |= {"dr_of_unknown_grade": "DR, grade unknown", "no_dr_label": "Other or no label"}

    def group(outcome: Outcome) -> str:
        if outcome.true_grade is not None:
            return f"grade_{outcome.true_grade}"
        return "dr_of_unknown_grade" if outcome.labelled.dr_any else "no_dr_label"

    def share(key: str, decision: Decision) -> Measure:
        answers = [o.decision is decision if group(o) == key else None for o in outcomes]
        return Measure(f"{key}.{decision}", bootstrap.share(answers))

    return Table(
        "Every photograph, by true grade",
        "Ungradable includes skipped and failed. Photographs of other diseases have no DR label.",
        {label: [share(key, each) for each in Decision] for key, label in groups.items()},
        [decision.capitalize() for decision in Decision],
    )


def patients(outcomes: Outcomes) -> Table:
    """Each patient's photographs rolled up as one study, with the eyes as labelled."""
    studies = defaultdict(list)
    for outcome in outcomes:
        if outcome.labelled.patient:
            studies[outcome.labelled.patient].append(outcome)
    results = [
        (
            any(o.true_grade in REFERABLE for o in study),
            roll_up([replace(o.findings, eye=o.labelled.eye) for o in study], Advice()).result,
        )
        for study in studies.values()
        if {o.labelled.eye for o in study if o.true_grade is not None} >= set(Eye)
    ]
    columns = {
        "referred": {Result.REFER},
        "cleared": {Result.NO_REFER},
        "incomplete": {Result.INCOMPLETE, Result.NOT_ANALYSED},
    }
    rows = {}
    for referable, name in ((True, "referable"), (False, "not_referable")):
        own = [result for truth, result in results if truth is referable]
        rows[_label(name)] = [
            Measure(f"patients.{name}.{column}", metrics.share([each in wanted for each in own]))
            for column, wanted in columns.items()
        ]
    return Table(
        "Every patient",
        "The study's result, for patients with a labelled grade for both eyes.",
        rows,
        [column.capitalize() for column in columns],
    )


def at_threshold(
    outcomes: Outcomes, bootstrap: Bootstrap, wanted: float, threshold: float | None
) -> Table:
    def share(key: str, grades: Collection[Grade], right: Callable[[Outcome], bool]) -> Measure:
        answers = [right(o) if threshold and o.true_grade in grades else None for o in outcomes]
        return Measure(f"suggested.{key}", bootstrap.share(answers))

    def referred(outcome: Outcome) -> bool:
        score = _deciding_score(outcome) or 0
        return outcome.referred_by_lesions or score >= (threshold or math.inf)

    def cleared(outcome: Outcome) -> bool:
        return outcome.graded and not referred(outcome)

    return Table.listing(
        f"Suggested threshold for {wanted * 100:g}% sensitivity: {threshold}",
        "On the photographs that chose it. Confirm it on others with "
        "--threshold, then set threshold under [inference].",
        {
            "Sensitivity: grades 2 to 4 referred": share("sensitivity", REFERABLE, referred),
            "Specificity: grade 0 cleared": share("specificity_grade_0", HEALTHY, cleared),
            "Specificity: grades 0 and 1 cleared": share("specificity", NOT_REFERABLE, cleared),
        },
    )


def suggested_threshold(outcomes: Outcomes, sensitivity: float) -> float | None:
    """By the score alone: leaning on lesions could suggest a threshold that no score reaches,
    and clear the proliferative eyes that show none."""
    scores = [_deciding_score(o) for o in outcomes if o.true_grade in REFERABLE]
    return metrics.threshold_for(sensitivity, scores)


def grading(outcomes: Outcomes, bootstrap: Bootstrap) -> Table:
    kappa = metrics.quadratic_kappa(
        [o.true_grade or 0 for o in outcomes], [o.findings.dr_grade or 0 for o in outcomes]
    )
    both_graded = [o.graded and o.true_grade is not None for o in outcomes]
    grade = [_agrees(o.true_grade, o.findings.dr_grade) for o in outcomes]
    risk = [_agrees(o.labelled.dme_risk, o.findings.dme_risk) for o in outcomes]
    joint = [None if None in pair else all(pair) for pair in zip(grade, risk, strict=True)]
    return Table.listing(
        "Grade and DME risk",
        "Kappa is over the graded photographs. Elsewhere, a missing answer counts as wrong.",
        {
            "Quadratic weighted kappa": Measure(
                "qwk", bootstrap.estimate(kappa, both_graded), SCORE
            ),
            "Grade right": Measure("grade_accuracy", bootstrap.share(grade)),
            "DME risk right": Measure("dme_accuracy", bootstrap.share(risk)),
            "Both right": Measure("joint_accuracy", bootstrap.share(joint)),
        },
    )


def anatomy(outcomes: Outcomes, bootstrap: Bootstrap) -> Table:
    def landmark(name: str, pairs: list[tuple[Point | None, Point | None]]) -> dict[str, Measure]:
        found = [given is not None if truth else None for truth, given in pairs]
        errors = [math.dist(truth, given) if truth and given else None for truth, given in pairs]
        return {
            f"{_label(name)} found": Measure(f"{name}_found", bootstrap.share(found)),
            f"{_label(name)}: mean error, source pixels": Measure(
                f"{name}_error", bootstrap.mean(errors), AMOUNT
            ),
        }

    eyes = [_agrees(o.labelled.eye, o.findings.eye) for o in outcomes]
    return Table.listing(
        "Anatomy",
        "The analyzer is not told the eye. Errors are over the points found.",
        {
            "Eye told from anatomy": Measure("eye_accuracy", bootstrap.share(eyes)),
            **landmark("disc", [(o.labelled.disc, o.findings.disc) for o in outcomes]),
            **landmark("fovea", [(o.labelled.fovea, o.findings.fovea) for o in outcomes]),
            "Disc: mean Dice": Measure(
                "disc_dice", bootstrap.mean([o.disc_dice for o in outcomes]), SCORE
            ),
        },
    )


def stability(outcomes: Outcomes, bootstrap: Bootstrap, altered: Altered) -> Table:
    def row(name: str) -> list[Measure]:
        pairs = list(zip(outcomes, altered[name], strict=True))
        referral = [referral_changed(old, new) if new else None for old, new in pairs]
        gradable = [old.graded != new.graded if new else None for old, new in pairs]
        moved = [abs(new.counts.total() - old.counts.total()) if new else 0 for old, new in pairs]
        change = bootstrap.estimate(
            metrics.ratio(moved, [old.counts.total() for old in outcomes]),
            [bool(new and new.graded and old.graded) for old, new in pairs],
        )
        return [
            Measure(f"{name}.referral_changed", bootstrap.share(referral)),
            Measure(f"{name}.gradability_changed", bootstrap.share(gradable)),
            Measure(f"{name}.count_change", change),
        ]

    return Table(
        "Stability",
        "Count change: each photograph's gain or loss of lesions, summed, over the original count.",
        {_label(name): row(name) for name in altered},
        ["Referral changed", "Gradability changed", "Count change"],
    )


def unreadable(outcomes: Outcomes, altered: Altered) -> Table:
    def row(key: str, names: Collection[str]) -> list[Measure]:
        # Pictures made from one photograph are resampled together.
        owners = [o.labelled.patient or o.labelled.path for o in outcomes]
        bootstrap = Bootstrap(owners * len(names))
        made = [o.decision if o else None for name in names for o in altered[name]]
        return [
            Measure(f"{key}.{each}", bootstrap.share([d is each if d else None for d in made]))
            for each in Decision
        ]

    return Table(
        "Unreadable pictures",
        "Made from this set's photographs. Cleared means graded and not referable: none should be.",
        {_label(name): row(name, [name]) for name in altered} | {"All": row("unreadable", altered)},
        [decision.capitalize() for decision in Decision],
    )


def referral_changed(one: Outcome, other: Outcome) -> bool:
    return bool(one.findings.referable) != bool(other.findings.referable)


def confusion(outcomes: Outcomes) -> list[list[int]]:
    """A row for each true grade; a column for each given grade, and a last one for none."""
    pairs = [(o.true_grade, o.findings.dr_grade) for o in outcomes]
    return [[pairs.count((truth, given)) for given in (*Grade, None)] for truth in Grade]


def referral_curves(outcomes: Outcomes) -> tuple[metrics.Curve, metrics.Curve]:
    scored = [outcome for outcome in outcomes if _has_roc_point(outcome)]
    return metrics.roc_and_precision_recall(
        [o.true_grade in REFERABLE for o in scored],
        [o.findings.referable_score or 0 for o in scored],
    )


def _deciding_score(outcome: Outcome) -> float | None:
    """An ungradable photograph needs plain lesions too, so no threshold is sure to refer it."""
    return None if outcome.decision is Decision.UNGRADABLE else outcome.findings.referable_score


def _has_roc_point(outcome: Outcome) -> bool:
    return outcome.true_grade is not None and outcome.findings.referable_score is not None


def _agrees(truth: object, given: object) -> bool | None:
    return None if truth is None else truth == given


def _label(key: str) -> str:
    return key.replace("_", " ").capitalize()
