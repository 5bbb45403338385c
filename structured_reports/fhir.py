"""A study's report as a FHIR R4 transaction that can be sent any number of times."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from inference.findings import Eye
from structured_reports import codes, observations, wording
from structured_reports.codes import Code
from structured_reports.observations import Absent, Observation, Quantity
from structured_reports.report import Report, Source, derive_uid

Json = dict[str, Any]

IDENTIFIER_SYSTEM = "urn:retinode:identifier"
VERSION_EXTENSION = "urn:retinode:report-version"
DICOM_UID_SYSTEM = "urn:dicom:uid"
_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
IN_ERROR = "entered-in-error"


def build_bundle(
    report: Report,
    patient: str | None = None,
    *,
    order: str | None = None,
    imaging_study: str | None = None,
    pdf: bytes | None = None,
) -> Json:
    """`patient`, `order` and `imaging_study` are references that the server has confirmed.

    Without `patient` the subject is named by identifier alone. With `imaging_study`, the EHR's
    own is linked and ours left out. An entry comes after those that it refers to.
    """
    subject = {"reference": patient} if patient else _by_identifier(report)
    about = _present(subject=subject, basedOn=order and [{"reference": order}])
    event = about | _present(
        status=IN_ERROR if report.withdrawn else report.status.value,
        effectiveDateTime=report.effective.isoformat(),
        issued=report.on_site(report.issued).isoformat(),
    )
    device = _device(report)
    own_study = [] if imaging_study else [_imaging_study(report, about)]
    images = {"reference": imaging_study} if imaging_study else _reference(own_study[0])
    signer = [{"display": wording.one_line(report.signer.clinician)}] if report.signer else None
    origin = _present(device=_reference(device), derivedFrom=[images], performer=signer)
    results = [
        _entry("Observation", report, key, event | origin | content)
        for key, content in _observations(report)
    ]
    result = observations.of_study(report)[0].value
    diagnostic_report = event | _present(
        extension=[{"url": VERSION_EXTENSION, "valueInteger": report.version}],
        category=[_term("v2-0074", "OTH", "Other")],
        code=_concept(codes.REPORT, codes.SCREENING) | {"text": wording.TITLE},
        resultsInterpreter=signer,
        result=[_reference(each) for each in results],
        imagingStudy=[images],
        conclusion=wording.conclusion(report),
        conclusionCode=isinstance(result, Code) and [_concept(result)],
        presentedForm=pdf and [_attachment(report, pdf)],
    )
    last = _entry("DiagnosticReport", report, "report", diagnostic_report)
    entries = [device, *own_study, *results, last]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}


def stored_version(diagnostic_report: Json) -> int:
    """Which version of ours a server holds; 0 if it does not say."""
    extensions = diagnostic_report.get("extension", ())
    return max((e["valueInteger"] for e in extensions if e["url"] == VERSION_EXTENSION), default=0)


def _by_identifier(report: Report) -> Json:
    value = wording.one_line(report.header.get("PatientID"))
    issuer = wording.one_line(report.header.get("IssuerOfPatientID"))
    identifier = _present(value=value, assigner=issuer and {"display": issuer})
    if not value:
        return {"type": "Patient", "display": "Unidentified patient"}
    return {"type": "Patient", "identifier": identifier}


def _device(report: Report) -> Json:
    algorithm = report.algorithm
    content = {
        "manufacturer": wording.PRODUCT,
        "deviceName": [{"name": algorithm.name, "type": "model-name"}],
        "type": {"text": f"{wording.TITLE} software"},
        "version": [{"value": algorithm.version}],
    }
    entry = _upsert("Device", report.device_uid, content)
    query = entry["request"]["url"].partition("?")[2]
    return entry | {"request": {"method": "POST", "url": "Device", "ifNoneExist": query}}


def _imaging_study(report: Report, about: Json) -> Json:
    header = report.header
    series: dict[str, dict[str, Source]] = {}
    for source in report.sources:
        instances = series.setdefault(str(source.header.SeriesInstanceUID), {})
        instances[str(source.header.SOPInstanceUID)] = source
    identifiers: list[Json] = [
        {"system": DICOM_UID_SYSTEM, "value": f"urn:oid:{header.StudyInstanceUID}"}
    ]
    if accession := wording.one_line(header.get("AccessionNumber")):
        identifiers.append({"type": _term("v2-0203", "ACSN", "Accession ID"), "value": accession})
    content = about | _present(
        identifier=identifiers,
        status=IN_ERROR if report.withdrawn else "available",
        started=report.photographed and report.photographed.isoformat(),
        numberOfSeries=len(series),
        numberOfInstances=sum(map(len, series.values())),
        procedureCode=[_concept(codes.FUNDUS_PHOTOGRAPHY)],
        series=[_series(uid, instances) for uid, instances in series.items()],
    )
    return _entry("ImagingStudy", report, "images", content)


def _series(uid: str, instances: dict[str, Source]) -> Json:
    modality = next(iter(instances.values())).header.get("Modality") or "OT"
    return {
        "uid": uid,
        "modality": {"system": codes.FHIR_SYSTEMS["DCM"], "code": modality},
        "numberOfInstances": len(instances),
        "instance": [
            {
                "uid": instance,
                "sopClass": {
                    "system": "urn:ietf:rfc:3986",
                    "code": f"urn:oid:{source.header.SOPClassUID}",
                },
            }
            for instance, source in instances.items()
        ],
    }


def _observations(report: Report) -> Iterator[tuple[str, Json]]:
    """Each one's lasting key, and its content."""
    result, *components = observations.of_study(report)
    yield result.concept.value, _observation(result, components)
    for eye in Eye:
        stated = observations.of_eye(report, eye)
        referable, *details = stated.details
        site = {"bodySite": _concept(codes.EYES[eye])}
        for each, parts in (stated.grade, []), (stated.dme_risk, []), (referable, details):
            yield each.concept.value, _observation(each, parts) | site


def _observation(observation: Observation, components: Sequence[Observation]) -> Json:
    return _stated(observation) | _present(
        category=[
            _term("observation-category", "exam", "Exam"),
            _term("observation-category", "imaging", "Imaging"),
        ],
        method=_concept(codes.FUNDUS_PHOTOGRAPHY),
        component=[_stated(each) for each in components],
    )


def _stated(observation: Observation) -> Json:
    stated: Json = {"code": _concept(observation.concept)}
    match observation.value:
        case Code() as code:
            equivalent = codes.SNOMED_EQUIVALENTS.get(code)
            stated["valueCodeableConcept"] = _concept(code, *([equivalent] if equivalent else []))
        case Quantity(number, unit):
            ucum = {"unit": unit.meaning, "system": codes.FHIR_SYSTEMS["UCUM"], "code": unit.value}
            stated["valueQuantity"] = {"value": number, **ucum}
        case Absent(reason, text):
            stated["dataAbsentReason"] = _term("data-absent-reason", reason) | {"text": text}
        case text:
            stated["valueString"] = text
    if flag := observation.interpretation:
        stated["interpretation"] = [_term("v3-ObservationInterpretation", flag.value)]
    return stated


def _attachment(report: Report, pdf: bytes) -> Json:
    return {
        "contentType": "application/pdf",
        "data": base64.b64encode(pdf).decode(),
        "title": f"{wording.TITLE}, version {report.version}, {report.status}",
    }


def _entry(kind: str, report: Report, key: str, content: Json) -> Json:
    return _upsert(kind, derive_uid("fhir", report.record_uid, key), content)


def _upsert(kind: str, uid: str, content: Json) -> Json:
    identifiers = [{"system": IDENTIFIER_SYSTEM, "value": uid}, *content.get("identifier", ())]
    query = urlencode({"identifier": f"{IDENTIFIER_SYSTEM}|{uid}"}, safe=":")
    return {
        "fullUrl": UUID(int=int(uid.removeprefix("2.25."))).urn,
        "resource": {"resourceType": kind, **content, "identifier": identifiers},
        "request": {"method": "PUT", "url": f"{kind}?{query}"},
    }


def _reference(entry: Json) -> Json:
    return {"reference": entry["fullUrl"]}


def _concept(*equivalents: Code) -> Json:
    coding = [
        {"system": codes.FHIR_SYSTEMS[scheme], "code": value, "display": meaning}
        for value, scheme, meaning in equivalents
    ]
    return {"coding": coding, "text": equivalents[0].meaning}


def _term(system: str, code: str, display: str | None = None) -> Json:
    return {"coding": [_present(system=f"{_TERMINOLOGY}/{system}", code=code, display=display)]}


def _present(**fields: object) -> Json:
    """FHIR forbids nulls, empty strings and empty lists."""
    return {name: value for name, value in fields.items() if value}
