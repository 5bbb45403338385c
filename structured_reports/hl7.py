"""A study's report as an HL7 v2.5 ORU^R01 message."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from inference.findings import Eye, Urgency
from structured_reports import codes, observations, wording
from structured_reports.codes import Code
from structured_reports.observations import Absent, Observation, Quantity
from structured_reports.report import Report, ReportStatus

# Of the report (table 0123) and of each observation (table 0085). Table 0123 has no "wrong",
# and its X would cancel the order, so a withdrawal is a correction whose results are all wrong.
_STATUSES = {
    ReportStatus.PRELIMINARY: ("P", "P"),
    ReportStatus.FINAL: ("F", "F"),
    ReportStatus.AMENDED: ("C", "C"),
    ReportStatus.WITHDRAWN: ("C", "W"),
}
_ESCAPES = str.maketrans({"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"})


@dataclass(frozen=True, slots=True)
class Route:
    sending_application: str
    sending_facility: str
    receiving_application: str
    receiving_facility: str
    assigning_authority: str = ""  # for a patient ID whose header names no issuer


def build_oru(report: Report, route: Route, *, pdf: bytes | None = None) -> str:
    """Segments end in CR. Send it as UTF-8."""
    segments = [_msh(report, route), _pid(report, route), *_order(report), *_results(report, pdf)]
    return "".join(f"{segment}\r" for segment in segments)


def control_id(report: Report) -> str:
    """MSH-10, which holds 20 characters: the same on a retry, another for each version."""
    return f"{int(report.uid.removeprefix('2.25.')):032X}"[-20:]


def _msh(report: Report, route: Route) -> str:
    # The separator is itself MSH-1, so these positions are one less than the fields' numbers.
    fields = {
        1: "^~\\&",
        2: _field(route.sending_application),
        3: _field(route.sending_facility),
        4: _field(route.receiving_application),
        5: _field(route.receiving_facility),
        6: _time(report.on_site(report.issued)),
        8: "ORU^R01^ORU_R01",
        9: control_id(report),
        10: "P",
        11: "2.5",
        17: "UNICODE UTF-8",
    }
    return _segment("MSH", fields)


def _pid(report: Report, route: Route) -> str:
    header = report.header
    authority = header.get("IssuerOfPatientID") or route.assigning_authority
    fields = {
        1: "1",
        3: _field(header.get("PatientID"), "", "", authority, "MR"),
        5: _field(*_name(header.get("PatientName"))) or "^^^^^^U",  # required; U: unspecified
        7: _field(header.get("PatientBirthDate")),
        8: _field(header.get("PatientSex")),
    }
    return _segment("PID", fields)


def _order(report: Report) -> Iterator[str]:
    header = report.header
    accession = header.get("AccessionNumber")
    placer = _field(header.get("PlacerOrderNumberImagingServiceRequest"))
    filler = _field(
        header.get("FillerOrderNumberImagingServiceRequest") or accession or report.record_uid[-22:]
    )
    urgent = report.study.urgency is Urgency.URGENT and not report.withdrawn
    priority = "S" if urgent else "R"
    referrer = _name(header.get("ReferringPhysicianName"))
    yield _segment("ORC", {1: "RE", 2: placer, 3: filler, 5: "CM"})
    fields = {
        1: "1",
        2: placer,
        3: filler,
        4: _field(*_coded(codes.SCREENING), *_coded(codes.REPORT)),
        7: _time(report.effective),
        16: _field("", *referrer),
        18: _field(accession),
        22: _time(report.on_site(report.issued)),
        24: "OTH",
        25: _STATUSES[report.status][0],
        27: f"^^^^^{priority}",
        32: f"&{_field(report.signer.clinician)}" if report.signer else "",
    }
    yield _segment("OBR", fields)
    yield _segment("TQ1", {1: "1", 9: priority})


def _results(report: Report, pdf: bytes | None) -> Iterator[str]:
    result, *guidance = observations.of_study(report)
    conclusion = Observation(codes.CONCLUSION, wording.conclusion(report), result.interpretation)
    eyes = [each for eye in Eye for each in observations.of_eye(report, eye).all]
    study_uid = Observation(codes.STUDY_UID, str(report.header.StudyInstanceUID))
    results = [_obx(each) for each in (result, *guidance, conclusion, *eyes, study_uid)]
    if pdf:
        document = f"^AP^PDF^Base64^{base64.b64encode(pdf).decode()}"
        results.append({2: "ED", 3: _field(*_coded(codes.REPORT)), 5: document})
    for number, fields in enumerate(results, 1):
        yield _segment("OBX", fields | {1: str(number), 11: _STATUSES[report.status][1]})


def _obx(observation: Observation) -> dict[int, str]:
    fields = {3: _field(*_coded(observation.concept)), 8: observation.interpretation or ""}
    match observation.value:
        case Code() as code:
            return fields | {2: "CE", 5: _field(*_coded(code))}
        case Quantity(number, unit):
            digits = f"{number:f}".rstrip("0").rstrip(".")
            return fields | {2: "NM", 5: digits, 6: _field(*_coded(unit))}
        case Absent(_, text):  # in words, since an empty field leaves the earlier value standing
            return fields | {2: "TX", 5: _field(text)}
        case text:
            return fields | {2: "TX", 5: "~".join(map(_field, text.split("\n")))}


def _name(value: object) -> list[str]:
    """The first spelling that the header has. DICOM puts the prefix before the suffix."""
    family, given, middle, prefix, suffix = next(iter(wording.name_parts(value)), [""] * 5)
    return [family, given, middle, suffix, prefix]


def _coded(code: Code) -> tuple[str, str, str]:
    return code.value, code.meaning, code.scheme


def _time(moment: date) -> str:
    return f"{moment:%Y%m%d%H%M%S%z}" if isinstance(moment, datetime) else f"{moment:%Y%m%d}"


def _field(*components: object) -> str:
    return "^".join(wording.one_line(each).translate(_ESCAPES) for each in components).rstrip("^")


def _segment(name: str, fields: dict[int, str]) -> str:
    return "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))])
