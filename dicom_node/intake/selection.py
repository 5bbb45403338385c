"""Which instances are worth analysing. A header can rule an image out; only pixels rule it in."""

from pydicom import Dataset, uid

from dicom_node.intake.header import codes
from structured_reports.wording import PRODUCT

PHOTOGRAPH_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
"""The storage classes that can hold a colour fundus photograph."""

TRANSFER_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
    uid.RLELossless,
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
)
"""Those that are decoded."""

WIDE_FIELD_DEGREES = 80
_WIDE_FIELD_CLASSES = {
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
}
_OTHER_MODALITIES = {"CT", "MR", "US", "CR", "DX", "MG", "NM", "PT", "XA", "OPT", "OPV", "OPM"}
_IMAGE_TYPES = {
    "MONTAGE": "a montage",
    "REDFREE": "a red-free image",
    "RED": "a red-light image",
    "BLUE": "a blue-light image",
    "FA": "an angiogram",
    "ICG": "an angiogram",
    "INFRARED": "an infrared image",
    "IR": "an infrared image",
    "AUTOFLUORESCENCE": "an autofluorescence image",
    "FAF": "an autofluorescence image",
}
# Each concept in SNOMED CT, then in the SRT scheme that older cameras use.
_CODES = {
    "a photograph of the front of the eye": {
        *("409903006", "R-1021B"),  # external camera
        *("397247004", "A-2B201"),  # slit lamp
        *("28726007", "T-AA200"),  # cornea
        *("41296002", "T-AA500"),  # iris
        *("80243003", "T-AA810"),  # eyelid
        *("29445007", "T-AA860"),  # conjunctiva
        *("78076003", "T-AA700"),  # lens
        *("31636006", "T-AA050"),  # anterior chamber
    },
    "an angiogram": {"350086004", "C-B02CC", "7292004", "C-B0156"},
    "a red-free image": {"405739002", "G-A132"},
    "taken through a coloured filter": {
        *("445465004", "A-010E2"),  # green
        *("445084008", "A-010DA"),  # blue
        *("422915004", "A-010D8"),  # blue-green
        *("445340000", "A-010E0"),  # yellow-green
    },
    "an infrared image": {"414497003", "R-102BE"},
}
_CODE_SEQUENCES = (
    "AcquisitionDeviceTypeCodeSequence",
    "AnatomicRegionSequence",
    "ContrastBolusAgentSequence",
    "ChannelDescriptionCodeSequence",
    "LightPathFilterTypeStackCodeSequence",
    "ImagePathFilterTypeStackCodeSequence",
)


def is_ours(header: Dataset) -> bool:
    """One of Retinode's own results, routed back."""
    return bool(header.Manufacturer == PRODUCT)


def skip_reason(header: Dataset) -> str | None:
    """Why this cannot be a colour fundus photograph, or None if it may be one."""
    what = _other_kind(header)
    return what and f"not a colour fundus photograph: {what}"


def _other_kind(header: Dataset) -> str | None:
    if is_ours(header):
        return "one of Retinode's own results"
    degrees = header.get("HorizontalFieldOfView")
    if header.SOPClassUID in _WIDE_FIELD_CLASSES or (
        isinstance(degrees, float) and degrees >= WIDE_FIELD_DEGREES
    ):
        return "a wide-field image"
    if header.SOPClassUID not in PHOTOGRAPH_CLASSES:
        return f"its class is {header.SOPClassUID.name}"
    if header.Modality in _OTHER_MODALITIES:
        return f"its modality is {header.Modality}"
    image_type = header.get("ImageType") or []
    for term in [image_type] if isinstance(image_type, str) else image_type:
        if what := _IMAGE_TYPES.get(term.replace("_", "").replace(" ", "")):
            return what
    stated = codes(header, *_CODE_SEQUENCES)
    for what, members in _CODES.items():
        if stated & members:
            return what
    if header.get("SamplesPerPixelUsed") == 2:
        return "a two-colour image"
    grey = str(header.get("PhotometricInterpretation")).startswith("MONOCHROME")
    if grey and header.get("SamplesPerPixel") != 3:
        return "a greyscale image"
    return None
