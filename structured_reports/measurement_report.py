"""A study's report as a Comprehensive SR, to TID 1500 (PS3.16)."""

import heapq
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydicom import Dataset, uid

from inference.findings import Eye, Lesion, Point
from structured_reports import codes, composite, observations, wording
from structured_reports.codes import Code
from structured_reports.composite import photograph_reference
from structured_reports.elements import Attributes
from structured_reports.observations import Absent, Observation, Quantity
from structured_reports.report import Report, Source, derive_uid, series_uid
from structured_reports.segmentation import DISC_SEGMENT, SEGMENT_NUMBERS

LISTED_LESIONS = 10
"""How many of a photograph's lesions get a position. Its counts and its SEG hold them all."""

SERIES_NUMBER = 9000
NOT_STATED = "Not stated"
CONTAINS, CONTEXT, MODIFIER = "CONTAINS", "HAS OBS CONTEXT", "HAS CONCEPT MOD"


def build_measurement_report(report: Report) -> Dataset:
    attributes = {
        "SOPClassUID": uid.ComprehensiveSRStorage,
        "SOPInstanceUID": report.uid,
        "Modality": "SR",
        "SeriesNumber": SERIES_NUMBER,
        "InstanceNumber": report.version,
        "SeriesDescription": composite.describe_report("report", report),
        "ReferencedPerformedProcedureStepSequence": [],
        "PerformedProcedureCodeSequence": [],
        "CompletionFlag": "COMPLETE",
        "PreliminaryFlag": "FINAL" if report.signed or report.withdrawn else "PRELIMINARY",
        "VerificationFlag": "VERIFIED" if report.signed else "UNVERIFIED",
        "CurrentRequestedProcedureEvidenceSequence": _evidence(report),
        **_container(codes.MEASUREMENT_REPORT, _content(report), "1500"),
    }
    del attributes["RelationshipType"]  # the root has none
    if review := report.signer:
        institution = report.institution or report.header.get("InstitutionName") or NOT_STATED
        attributes["VerifyingObserverSequence"] = {
            "VerifyingObserverName": _person_name(review.clinician),
            "VerifyingObserverIdentificationCodeSequence": [],
            "VerifyingOrganization": composite.long_string(institution),
            "VerificationDateTime": f"{report.on_site(review.time):%Y%m%d%H%M%S%z}",
        }
    if report.predecessor:
        attributes["PredecessorDocumentsSequence"] = composite.predecessor(
            report, uid.ComprehensiveSRStorage, report.predecessor
        )
    created = report.on_site(report.issued)
    return composite.new_object(report.header, report.algorithm, created, attributes)


def _evidence(report: Report) -> Attributes:
    headers = [source.header for source in report.sources]
    segmentations = [
        s.segmentation_uid for s in report.sources if s.graded and not report.withdrawn
    ]
    return composite.study_reference(
        report.header,
        [
            *((each.SeriesInstanceUID, each.SOPClassUID, each.SOPInstanceUID) for each in headers),
            *((series_uid(each), uid.SegmentationStorage, each) for each in segmentations),
        ],
    )


def _content(report: Report) -> Iterator[Attributes]:
    algorithm = report.algorithm
    yield _item(codes.LANGUAGE, codes.ENGLISH, MODIFIER)
    yield _item(codes.OBSERVER_TYPE, codes.DEVICE, CONTEXT)
    yield _typed("UIDREF", codes.DEVICE_UID, CONTEXT, UID=report.device_uid)
    yield _item(codes.DEVICE_NAME, wording.PRODUCT, CONTEXT)
    if report.review and (report.signed or report.withdrawn):
        name = _person_name(report.review.clinician)
        yield _item(codes.OBSERVER_TYPE, codes.PERSON, CONTEXT)
        yield _typed("PNAME", codes.PERSON_NAME, CONTEXT, PersonName=name)
    yield _item(codes.PROCEDURE_REPORTED, codes.FUNDUS_PHOTOGRAPHY, MODIFIER)
    images = [_image(None, photograph_reference(source)) for source in report.sources]
    yield _container(codes.IMAGE_LIBRARY, [_container(codes.IMAGE_LIBRARY_GROUP, images)])
    identification = [
        _item(codes.ALGORITHM_NAME, algorithm.name, MODIFIER),
        _item(codes.ALGORITHM_VERSION, algorithm.version, MODIFIER),
    ]
    yield _container(codes.IMAGING_MEASUREMENTS, [*identification, *_groups(report)])


def _groups(report: Report) -> Iterator[Attributes]:
    conclusion = _item(codes.CONCLUSION, wording.conclusion(report))
    result = [*_stated(observations.of_study(report)), conclusion]
    yield _group(report.record_uid, "Screening result", "1501", result)
    if report.withdrawn:
        return
    for eye in Eye:
        stated = observations.of_eye(report, eye)
        items = [_site(eye), *_stated(stated.all)]
        if isinstance(stated.grade.value, Absent):
            items.append(_item(codes.COMMENT, stated.grade.value.text))
        yield _group(report.record_uid, eye.label.capitalize(), "1501", items)
    for number, source in enumerate(report.sources, 1):
        for name, template, items in _photograph_groups(source):
            title = ": ".join(filter(None, [f"Photograph {number}", name]))
            yield _group(source.segmentation_uid, title, template, items)


def _photograph_groups(source: Source) -> Iterator[tuple[str, str, list[Attributes]]]:
    """Name, template and content of each group about one photograph."""
    found, site = source.findings, _site(source.findings.eye)
    yield "", "1501", [site, *_photograph(source)]
    if not source.graded:
        return
    areas = found.areas
    for kind, count in found.counts.items():
        measured = [
            _item(codes.NUMBER_OF_LESIONS, Quantity(count, codes.LESION_COUNT)),
            _item(codes.AREA, observations.area(areas[kind], found.mm_per_pixel)),
        ]
        segment = _segment(source, SEGMENT_NUMBERS[kind], codes.LESIONS[kind])
        yield kind.label, "1411", [*segment, site, *measured]
    if found.disc_region:
        area = _item(codes.AREA, observations.area(found.disc_region.area, found.mm_per_pixel))
        yield "Optic disc", "1411", [*_segment(source, DISC_SEGMENT, codes.OPTIC_DISC), site, area]
    for name, concept, point in (
        ("Optic disc centre", codes.OPTIC_DISC, found.disc),
        ("Fovea", codes.FOVEA, found.fovea),
    ):
        if point and _in_view(point, source):
            yield name, "1410", [*_region(source, concept, "POINT", [point]), site]
    largest = heapq.nlargest(LISTED_LESIONS, found.lesions, key=lambda each: each.region.area)
    for rank, lesion in enumerate(largest, 1):
        yield f"Lesion {rank} of {len(found.lesions)} by size", "1410", _lesion(source, lesion)


def _photograph(source: Source) -> Iterator[Attributes]:
    found = source.findings
    yield _image(codes.SOURCE_IMAGE, photograph_reference(source))
    yield _item(codes.PHOTO_STATUS, codes.STATUSES[found.status])
    if found.dr_grade is not None:
        yield _item(codes.AUTOMATIC_GRADE, codes.GRADES[found.dr_grade])
    if found.dme_risk is not None:
        yield _item(codes.AUTOMATIC_DME_RISK, codes.DME_RISKS[found.dme_risk])
    for remark in filter(None, [found.reason, *(flag.text for flag in found.flags)]):
        yield _item(codes.COMMENT, remark)


def _lesion(source: Source, lesion: Lesion) -> list[Attributes]:
    box = lesion.region
    left, top, right, bottom = box.x, box.y, box.x + box.width, box.y + box.height
    corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    return [
        *_region(source, codes.LESIONS[lesion.kind], "POLYLINE", corners),
        _site(source.findings.eye),
        _item(codes.AREA, observations.area(box.area, source.findings.mm_per_pixel)),
        _item(codes.CERTAINTY, Quantity(round(100 * lesion.confidence), codes.PERCENT)),
    ]


def _in_view(point: Point, source: Source) -> bool:
    """A landmark can be estimated beyond the edge, where DICOM has no coordinates."""
    size = source.findings.size or (0, 0)
    return all(0 <= position <= limit for position, limit in zip(point, size, strict=True))


def _segment(source: Source, number: int, finding: Code) -> list[Attributes]:
    reference = composite.instance_reference(uid.SegmentationStorage, source.segmentation_uid)
    return [
        _item(codes.FINDING, finding),
        _image(codes.REFERENCED_SEGMENT, reference | {"ReferencedSegmentNumber": number}),
        _image(codes.SEGMENTED_IMAGE, photograph_reference(source)),
    ]


def _region(source: Source, finding: Code, shape: str, points: Iterable[Point]) -> list[Attributes]:
    return [
        _item(codes.FINDING, finding),
        _typed(
            "SCOORD",
            codes.IMAGE_REGION,
            GraphicType=shape,
            GraphicData=[position for point in points for position in point],
            ContentSequence=_image(
                codes.SOURCE_IMAGE, photograph_reference(source), "SELECTED FROM"
            ),
        ),
    ]


def _site(eye: Eye | None) -> Attributes:
    side = {"ContentSequence": _item(codes.LATERALITY, codes.SIDES[eye], MODIFIER)} if eye else {}
    return _item(codes.FINDING_SITE, codes.RETINA, MODIFIER) | side


def _stated(stated: Iterable[Observation]) -> list[Attributes]:
    return [
        _item(each.concept, each.value) for each in stated if not isinstance(each.value, Absent)
    ]


def _group(scope: str, name: str, template: str, items: list[Attributes]) -> Attributes:
    tracking = [
        _item(codes.TRACKING_IDENTIFIER, name, CONTEXT),
        _typed("UIDREF", codes.TRACKING_UID, CONTEXT, UID=derive_uid("tracking", scope, name)),
    ]
    return _container(codes.MEASUREMENT_GROUP, tracking + items, template)


def _container(concept: Code, items: Iterable[Attributes], template: str = "") -> Attributes:
    container = _typed(
        "CONTAINER", concept, ContinuityOfContent="SEPARATE", ContentSequence=list(items)
    )
    if template:
        container["ContentTemplateSequence"] = {
            "MappingResource": "DCMR",
            "TemplateIdentifier": template,
        }
    return container


def _image(concept: Code | None, reference: Attributes, relation: str = CONTAINS) -> Attributes:
    return _typed("IMAGE", concept, relation, ReferencedSOPSequence=reference)


def _item(concept: Code, value: Code | Quantity | str, relation: str = CONTAINS) -> Attributes:
    if isinstance(value, Code):
        return _typed("CODE", concept, relation, ConceptCodeSequence=value)
    if isinstance(value, Quantity):
        measured = {"NumericValue": value.number, "MeasurementUnitsCodeSequence": value.unit}
        return _typed("NUM", concept, relation, MeasuredValueSequence=measured)
    return _typed(
        "TEXT", concept, relation, TextValue=wording.printable(value).replace("\n", "\r\n")
    )


def _typed(
    value_type: str, concept: Code | None, relation: str = CONTAINS, **value: Any
) -> Attributes:
    name = {"ConceptNameCodeSequence": concept} if concept else {}
    return {"RelationshipType": relation, "ValueType": value_type, **name, **value}


def _person_name(name: str) -> str:
    """A name as it is printed, in the first component of a PN. The conclusion has all of it."""
    plain = composite.long_string(re.sub("[=^]", " ", name), composite.LONG_STRING - 1)
    return f"{plain or NOT_STATED}^"
