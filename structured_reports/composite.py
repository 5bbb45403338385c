"""What all our DICOM objects share: the source's patient and study, references, and the file."""

from collections.abc import Iterable
from copy import deepcopy
from datetime import datetime

import imagecodecs
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.charset import convert_encodings
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset, write_file_meta_info

from inference.findings import Algorithm
from structured_reports import codes, elements, wording
from structured_reports.elements import Attributes
from structured_reports.report import (
    COPIED_IF_PRESENT,
    PATIENT_AND_STUDY,
    Report,
    Source,
    derive_uid,
    plain,
    series_uid,
    stated_zone,
)

IMPLEMENTATION_UID = derive_uid("implementation")
LONG_STRING = 64  # the length of an LO, and of one group of a PN


def new_object(
    header: Dataset,
    algorithm: Algorithm,
    created: datetime,
    attributes: Attributes,
    syntax: uid.UID = uid.ExplicitVRLittleEndian,
) -> Dataset:
    """`attributes` as an instance in `header`'s study, in a series of its own."""
    copied = dict.fromkeys(PATIENT_AND_STUDY, "") | {
        keyword: plain(header[keyword].value)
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
    derived = {"PatientOrientation": ""} | ({"ImageLaterality": eye.value} if eye else {})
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


def long_string(text: str, limit: int = LONG_STRING) -> str:
    """The standard counts characters, but many readers count bytes, so this fits both."""
    octets = wording.one_line(text).replace("\\", "/").encode()
    return octets[:limit].decode(errors="ignore")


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
    """The DICOM file. Deflating shrinks a SEG, which is nearly all zeros, about 50 times."""
    meta = deepcopy(dataset.file_meta)
    explicit, deflated = uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian
    if meta.TransferSyntaxUID in uid.UncompressedTransferSyntaxes:
        meta.TransferSyntaxUID = deflated if deflate else explicit
    head, body = DicomBytesIO(), DicomBytesIO()
    body.is_implicit_VR, body.is_little_endian = False, True
    write_file_meta_info(head, meta)
    write_dataset(body, dataset)
    data = body.getvalue()
    if meta.TransferSyntaxUID == deflated:
        # Ten times as fast as Python's zlib. DICOM wants no zlib header or checksum (PS3.5 A.5).
        data = bytes(imagecodecs.zlibng_encode(data, level=2)[2:-4])
        data += bytes(len(data) % 2)
    return b"".join([bytes(128), b"DICM", head.getvalue(), data])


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
    return plain(inherited)
