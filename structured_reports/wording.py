"""The words of a report, the same in every output."""

import re
from datetime import datetime
from unicodedata import bidirectional, east_asian_width

from inference.findings import (
    REFERABLE_GRADE,
    Algorithm,
    DmeRisk,
    Eye,
    EyeFindings,
    Grade,
    Result,
    StudyFindings,
    Urgency,
)
from structured_reports.report import Report, ReportStatus, Source

PRODUCT = "Retinode"
TITLE = "Diabetic retinopathy screening"
DISCLAIMER = "Decision support, not a cleared medical device."
RESEARCH = "For research use only."
WITHDRAWN = "This report is withdrawn. Disregard it and every earlier version."

RESULTS = {
    Result.REFER: "Refer",
    Result.NO_REFER: "No referable diabetic retinopathy; other eye disease not assessed",
    Result.INCOMPLETE: "Incomplete: diabetic retinopathy is not ruled out",
    Result.NOT_ANALYSED: "Not analysed",
}
GRADES = {
    Grade.NONE: "No apparent retinopathy",
    Grade.MILD: "Mild non-proliferative retinopathy",
    Grade.MODERATE: "Moderate non-proliferative retinopathy",
    Grade.SEVERE: "Severe non-proliferative retinopathy",
    Grade.PROLIFERATIVE: "Proliferative retinopathy",
}
DME_RISKS = {
    DmeRisk.NO_EXUDATE: "No hard exudate",
    DmeRisk.AWAY_FROM_FOVEA: "Hard exudate away from the fovea",
    DmeRisk.NEAR_FOVEA: "Hard exudate within one disc diameter of the fovea",
}
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def headline(study: StudyFindings) -> str:
    if study.result is Result.REFER:
        return "Urgent referral" if study.urgency is Urgency.URGENT else "Routine referral"
    return RESULTS[study.result]


def conclusion(report: Report) -> str:
    """The whole report in plain language, one statement a line."""
    if report.withdrawn:
        lines = [WITHDRAWN, signature(report), comment(report)]
    else:
        study = report.study
        lines = [
            sentence(headline(study)),
            study.advice,
            sentence(study.reason),
            *(f"{eye.label.capitalize()}: {_eye(study.eyes[eye])}" for eye in Eye),
            *cautions(report),
            comment(report),
            signature(report),
            provenance(report.algorithm),
        ]
    return printable("\n".join(filter(None, lines)))


def grade_stands(found: EyeFindings) -> bool:
    """Whether the grade may be stated. Read alone, a low one would clear an eye that is not."""
    diseased = (found.dr_grade or Grade.NONE) >= REFERABLE_GRADE or bool(found.dme_risk)
    return diseased or found.referable is False


def cautions(report: Report) -> list[str]:
    """The photographs' flags and the reader's changes, each said once."""
    notes = [
        f"{side(source).capitalize()}: {flag.text}."
        for source in report.sources
        for flag in source.findings.flags
    ]
    if report.review:
        changed = (eye for eye in Eye if eye in report.review.readings)
        notes += [f"{eye.label.capitalize()}: graded by the clinician." for eye in changed]
    if rejected := sum(source.rejected for source in report.sources):
        notes.append(f"Marks rejected by the clinician, and not counted: {rejected}.")
    return list(dict.fromkeys(notes))


def signature(report: Report) -> str:
    review = report.review
    if review is None or not (report.signed or report.withdrawn):
        return "" if report.withdrawn else "Preliminary: no clinician has signed this report."
    action = "Withdrawn" if report.withdrawn else "Signed"
    when = timestamp(report.on_site(review.time))
    amended = (
        " This version amends an earlier one." if report.status is ReportStatus.AMENDED else ""
    )
    return f"{action} by {one_line(review.clinician)} on {when}.{amended}"


def comment(report: Report) -> str:
    text = printable(report.review.comment) if report.review else ""
    return text and f"{'Reason' if report.withdrawn else 'Comment'}: {text}"


def provenance(algorithm: Algorithm) -> str:
    research = f" {RESEARCH}" if algorithm.for_research else ""
    return f"Analysed by {algorithm.name} {algorithm.version}.{research} {DISCLAIMER}"


def side(source: Source) -> str:
    return source.findings.eye.label if source.findings.eye else "eye unknown"


def name_parts(name: object) -> list[list[str]]:
    """Family, given, middle, prefix and suffix, for each script in which a DICOM name is spelt."""
    groups = one_line(name).split("=")
    return [(group.split("^") + [""] * 4)[:5] for group in groups if group.strip("^ ")]


def person_name(name: object) -> str:
    """Each spelling, family name first. East Asian and right-to-left scripts take no comma."""
    printed = []
    for family, given, middle, prefix, suffix in name_parts(name):
        rest = " ".join(filter(None, [prefix, given, middle, suffix]))
        last = family[-1:] or " "
        comma = east_asian_width(last) not in ("W", "H") and bidirectional(last) not in ("R", "AL")
        printed.append((", " if comma else " ").join(filter(None, [family, rest])))
    return " / ".join(printed)


def timestamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M %Z}"


def sentence(text: str | None) -> str:
    return f"{text[0].upper()}{text[1:].removesuffix('.')}." if text else ""


def printable(text: str) -> str:
    """Without the control characters that DICOM, FHIR and HL7 forbid. Line breaks become LF."""
    return _UNPRINTABLE.sub(" ", "\n".join(text.splitlines())).strip()


def one_line(text: object) -> str:
    return printable(str(text or "")).replace("\n", " ")


def _eye(found: EyeFindings | None) -> str:
    if found is None:
        return "not photographed."
    if found.dr_grade is None:
        disease = ", but it shows referable disease" if found.referable else ""
        return f"ungradable{disease}."
    if not grade_stands(found):
        disease = "referable disease in an ungradable photograph"
        return f"{disease if found.referable else 'not fully assessed'}."
    grade = f"{GRADES[found.dr_grade].lower()} (grade {found.dr_grade:d})"
    if found.dme_risk is None:
        return f"{grade}; risk of macular oedema unknown."
    return f"{grade}; {DME_RISKS[found.dme_risk].lower()} (DME risk {found.dme_risk:d})."
