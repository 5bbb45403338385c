"""JPEG, PNG and TIFF files: read one upright, and wrap it as the DICOM instance it never had."""

import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from dicom_node.intake import streams
from dicom_node.intake.colour import eight_bits
from dicom_node.intake.header import ALWAYS_PRESENT, digest, stand_in_uid
from dicom_node.intake.limits import MAX_PIXELS, UnreadableError, check_bytes, check_pixels
from inference.findings import Eye
from inference.photograph import Pixels

warnings.filterwarnings("ignore", module="PIL")  # about metadata, or sizes that are refused here
_ORIENTATION = ExifTags.Base.Orientation


def read_plain(path: Path) -> bytes | Pixels:
    """The picture as a viewer shows it: turned as its EXIF says, and black where transparent."""
    check_bytes(path.stat().st_size)
    try:
        with Image.open(path, formats=["JPEG", "PNG", "TIFF"]) as image:
            check_pixels(*image.size)
            if image.format in ("JPEG", "MPO") and image.mode != "CMYK":
                return _jpeg(path.read_bytes(), image.getexif().get(_ORIENTATION, 1))
            _check_single_page(image)
            if ";16" in str(image.tile[0].args):  # Pillow would keep only the high bytes
                return _sixteen_bits(path)
            ImageOps.exif_transpose(image, in_place=True)
            if image.has_transparency_data:
                black = Image.new("RGBA", image.size, "black")
                return np.asarray(
                    Image.alpha_composite(black, image.convert("RGBA")).convert("RGB")
                )
            return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise UnreadableError(f"past the size limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, SyntaxError, ValueError):
        raise UnreadableError("the image is corrupt or truncated") from None


def _jpeg(data: bytes, orientation: int) -> bytes | Pixels:
    decoded = streams.decode(streams.inspect(data))
    if orientation not in range(2, 9):
        return decoded
    from inference.decoding import decode_jpeg

    image = Image.fromarray(decode_jpeg(decoded) if isinstance(decoded, bytes) else decoded)
    image.getexif()[_ORIENTATION] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def _check_single_page(image: Image.Image) -> None:
    """A smaller second page is a preview. One as large may be the other eye."""
    if getattr(image, "is_animated", False):
        width = image.width
        image.seek(1)
        if image.width > width / 2:
            raise UnreadableError("the file has several pages: save each as a file of its own")
        image.seek(0)


def _sixteen_bits(path: Path) -> Pixels:
    samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if samples is None:
        raise UnreadableError("the image is corrupt or truncated")
    return eight_bits(np.asarray(cv2.cvtColor(samples, cv2.COLOR_BGR2RGB), np.uint16))


def plain_study_uid(path: Path) -> str:
    """The same for the same file in the same place, so that a second run repeats the first."""
    return stand_in_uid("StudyInstanceUID", f"{path.resolve()}\\{digest(path)}")


def wrap(pixels: bytes | Pixels, study_uid: str, eye: Eye | None, number: int = 1) -> Dataset:
    """An Ophthalmic Photography instance (PS3.3 A.41) of an unnamed patient."""
    instance = Dataset()
    instance.file_meta = FileMetaDataset()
    for keyword in (*ALWAYS_PRESENT, *_UNKNOWN):
        setattr(instance, keyword, None)
    instance.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    instance.StudyInstanceUID = study_uid
    instance.SeriesInstanceUID = stand_in_uid("SeriesInstanceUID", study_uid)
    instance.SOPInstanceUID = stand_in_uid("SOPInstanceUID", f"{study_uid}\\{number}")
    instance.Modality, instance.SeriesNumber, instance.InstanceNumber = "OP", 1, number
    instance.ImageType = ["ORIGINAL", "PRIMARY", "", "COLOR"]
    instance.ImageLaterality = eye.value if eye else "U"
    instance.PatientOrientation = ["L", "F"]
    instance.NumberOfFrames, instance.FrameIncrementPointer, instance.FrameTime = 1, "FrameTime", 0
    instance.SynchronizationFrameOfReferenceUID = "1.2.840.10008.15.1.1"  # UTC
    instance.SynchronizationTrigger, instance.AcquisitionTimeSynchronized = "NO TRIGGER", "N"
    instance.AnatomicRegionSequence = [_code("5665001", "Retina")]
    instance.AcquisitionDeviceTypeCodeSequence = [_code("409898007", "Fundus Camera")]
    instance.BurnedInAnnotation = "NO"
    _set_pixels(instance, pixels)
    return instance


_UNKNOWN = (
    "DetectorType",
    "EmmetropicMagnification",
    "HorizontalFieldOfView",
    "IlluminationTypeCodeSequence",
    "ImagePathFilterTypeStackCodeSequence",
    "IntraOcularPressure",
    "LensesCodeSequence",
    "LightPathFilterTypeStackCodeSequence",
    "PatientEyeMovementCommanded",
    "PupilDilated",
    "RefractiveStateSequence",
)


def _code(value: str, meaning: str) -> Dataset:
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "SCT", meaning
    return item


def _set_pixels(instance: Dataset, pixels: bytes | Pixels) -> None:
    instance.SamplesPerPixel, instance.PlanarConfiguration, instance.PixelRepresentation = 3, 0, 0
    instance.BitsAllocated, instance.BitsStored, instance.HighBit = 8, 8, 7
    if isinstance(pixels, bytes):
        instance.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        instance.Columns, instance.Rows = streams.inspect(pixels).size
        instance.PhotometricInterpretation = "YBR_FULL_422"
        instance.LossyImageCompression, instance.LossyImageCompressionMethod = "01", "ISO_10918_1"
        ratio = instance.Columns * instance.Rows * 3 / len(pixels)
        instance.LossyImageCompressionRatio = f"{ratio:.1f}"
        instance.add_new("PixelData", "OB", encapsulate([pixels]))
        instance["PixelData"].is_undefined_length = True
    else:
        instance.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        instance.Rows, instance.Columns = pixels.shape[:2]
        instance.PhotometricInterpretation, instance.LossyImageCompression = "RGB", "00"
        instance.add_new("PixelData", "OB", pixels.tobytes())
