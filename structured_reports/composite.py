"""What all our DICOM objects share: the source's patient and study, references, and the file."""

import io
import zlib
from collections.abc import Iterable
from copy import copy
from datetime import datetime

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.charset import convert_encodings
from pydicom.filebase import DicomIO
from pydicom.filewriter import write_dataset, write_file_meta_info
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from inference.findings import Algorithm
from structured_reports import codes, elements, wording
from structured_reports.elements import Attributes
from structured_reports.report import (
    COPIED_IF_PRESENT,
    PATIENT_AND_STUDY,
    Report,
    Source,
    derive_uid,
    series_uid,
    stated_zone,
)

IMPLEMENTATION_UID = derive_uid("implementation")
LONG_STRING = 64  # characters in an LO, and in one group of a PN


def new_object(
    header: Dataset,
    algorithm: Algorithm,
    created: datetime,
    attributes: Attributes,
    syntax: uid.UID = uid.ExplicitVRLittleEndian,
) -> Dataset:
    """`attributes` as an instance in `header`'s study, in a series of its own."""
    copied = dict.fromkeys(PATIENT_AND_STUDY, "") | {
        keyword: _plain(header[keyword].value)
        for keyword in (*PATIENT_AND_STUDY, *COPIED_IF_PRESENT)
        if header.get(keyword)
    }
    own = {
        "SeriesInstanceUID": series_uid(attributes["SOPInstanceUID"]),
        "InstanceNumber": 1,
        "ContentDate": f"{created:%Y%m%d}",
        "ContentTime": f"{created:%H%M%S}",
        "Manufacturer": wording.PRODUCT,
        "ManufacturerModelName": long_string(algorithm.name),
        "SoftwareVersions": long_string(algorithm.version),
        "DeviceSerialNumber": "1",
        "CodingSchemeIdentificationSequence": {
            "CodingSchemeDesignator": codes.PRIVATE,
            "CodingSchemeName": "Retinode's own codes",
        },
        **attributes,
    }
    if stated_zone(header):
        own["TimezoneOffsetFromUTC"] = f"{created:%z}"
    if character_set := _character_set(header, copied, own):
        own["SpecificCharacterSet"] = character_set
    dataset = elements.to_dataset(copied | own)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = attributes["SOPClassUID"]
    dataset.file_meta.MediaStorageSOPInstanceUID = attributes["SOPInstanceUID"]
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.ImplementationClassUID = uid.UID(IMPLEMENTATION_UID)
    dataset.file_meta.ImplementationVersionName = wording.PRODUCT.upper()
    dataset.preamble = bytes(128)
    return dataset


def new_image(
    source: Source,
    algorithm: Algorithm,
    attributes: Attributes,
    syntax: uid.UID = uid.ExplicitVRLittleEndian,
) -> Dataset:
    """An image derived from one photograph."""
    eye = source.findings.eye
    derived = {
        "PatientOrientation": "",
        **({"ImageLaterality": eye} if eye else {"Laterality": ""}),
    }
    created = source.analysed.astimezone(stated_zone(source.header))
    return new_object(source.header, algorithm, created, derived | attributes, syntax)


def describe_image(what: str, source: Source, algorithm: Algorithm) -> str:
    if algorithm.for_research:
        return long_string(f"RESEARCH ONLY {algorithm.name} {what}, {wording.side(source)}")
    corrected = f", corrected ({source.rejected} rejected)" if source.rejected else ""
    return long_string(f"{wording.PRODUCT} {what}, {wording.side(source)}{corrected}")


def describe_report(what: str, report: Report) -> str:
    research = "RESEARCH ONLY " if report.algorithm.for_research else ""
    return f"{research}{wording.PRODUCT} {what} v{report.version} {report.status}"


def long_string(text: str) -> str:
    return wording.one_line(text).replace("\\", "/")[:LONG_STRING]


def instance_reference(sop_class: str, instance: str) -> Attributes:
    return {"ReferencedSOPClassUID": sop_class, "ReferencedSOPInstanceUID": instance}


def photograph_reference(source: Source) -> Attributes:
    reference = instance_reference(source.header.SOPClassUID, source.header.SOPInstanceUID)
    if int(source.header.get("NumberOfFrames") or 1) > 1:
        reference["ReferencedFrameNumber"] = source.frame
    return reference


def study_reference(header: Dataset, instances: Iterable[tuple[str, str, str]]) -> Attributes:
    """The Hierarchical SOP Instance Reference Macro, from series, class and instance UIDs."""
    series: dict[str, list[Attributes]] = {}
    for series_instance, sop_class, instance in dict.fromkeys(instances):
        series.setdefault(series_instance, []).append(instance_reference(sop_class, instance))
    return {
        "StudyInstanceUID": header.StudyInstanceUID,
        "ReferencedSeriesSequence": [
            {"SeriesInstanceUID": each, "ReferencedSOPSequence": references}
            for each, references in series.items()
        ],
    }


def predecessor(report: Report, sop_class: str, instance: str) -> Attributes:
    return study_reference(report.header, [(series_uid(instance), sop_class, instance)])


def encode(dataset: Dataset, deflate: bool = False) -> bytes:
    """The DICOM file. Deflating shrinks a SEG, which is nearly all zeros, about 200 times."""
    meta = copy(dataset.file_meta)
    body, head = io.BytesIO(), io.BytesIO()
    stream = DicomIO(body)
    stream.is_implicit_VR, stream.is_little_endian = False, True
    write_dataset(stream, dataset)
    data = body.getvalue()
    if deflate and meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian:
        meta = FileMetaDataset({element.tag: copy(element) for element in meta})
        meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        # pydicom's own deflating, at the default level, takes three times as long.
        data = zlib.compress(data, level=1, wbits=-zlib.MAX_WBITS)
        data += bytes(len(data) % 2)
    write_file_meta_info(DicomIO(head), meta)
    return b"".join([bytes(128), b"DICM", head.getvalue(), data])


def _plain(value: object) -> object:
    if isinstance(value, Sequence):
        return [
            {e.keyword: _plain(e.value) for e in item if e.keyword and e.value} for item in value
        ]
    return [str(each) for each in value] if isinstance(value, MultiValue) else str(value)


def _character_set(header: Dataset, copied: Attributes, own: Attributes) -> object:
    """The source's, unless it cannot spell a clinician's name or comment."""
    inherited = header.get("SpecificCharacterSet")
    ours = "".join(elements.texts(own))
    if not inherited:
        return elements.UTF_8 if ours or any(elements.texts(copied)) else None
    encodings = convert_encodings(inherited)
    # Python's codecs for the other sets know characters that DICOM's repertoires lack.
    exact = len(encodings) == 1 and encodings[0].startswith(("latin", "iso8859_", "iso_ir_1", "GB"))
    if ours and not (exact and ours.encode(encodings[0], "replace").decode(encodings[0]) == ours):
        return elements.UTF_8
    return _plain(inherited)
