"""JPEG, PNG and TIFF files: read one upright, and wrap it as the DICOM instance it never had."""

import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from dicom_node.intake import streams
from dicom_node.intake.colour import Samples, eight_bits
from dicom_node.intake.header import ALWAYS_PRESENT, digest, stand_in_uid
from dicom_node.intake.limits import MAX_PIXELS, UnreadableError, check_bytes, check_pixels
from inference.decoding import decode_jpeg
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
                stored = streams.decode(streams.inspect(path.read_bytes()))
                return _upright(stored, image.getexif().get(_ORIENTATION, 1))
            _check_single_page(image)
            if deep := _sixteen_bit_decoder(image):
                orientation = image.getexif().get(_ORIENTATION, 1)
                return _upright(_from_sixteen_bits(deep(path.read_bytes())), orientation)
            ImageOps.exif_transpose(image, in_place=True)
            if image.has_transparency_data:
                black = Image.new("RGBA", image.size, "black")
                return np.asarray(
                    Image.alpha_composite(black, image.convert("RGBA")).convert("RGB")
                )
            return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise UnreadableError(f"past the size limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, SyntaxError, ValueError, RuntimeError):
        raise UnreadableError("the image is corrupt, truncated, or of a rare kind") from None


def _upright(stored: bytes | Pixels, orientation: int) -> bytes | Pixels:
    if orientation not in range(2, 9):
        return stored
    image = Image.fromarray(decode_jpeg(stored) if isinstance(stored, bytes) else stored)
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


def _sixteen_bit_decoder(image: ImageFile.ImageFile) -> Callable[[bytes], Samples] | None:
    """Pillow would keep only the high bytes, which leaves a 12-bit sensor's picture black."""
    if image.format == "PNG" and ";16" in str(image.tile[0].args):
        return imagecodecs.png_decode
    if isinstance(image, TiffImageFile) and 16 in image.tag_v2.get(BITSPERSAMPLE, ()):
        return imagecodecs.tiff_decode
    return None


def _from_sixteen_bits(samples: Samples) -> Pixels:
    samples = np.atleast_3d(samples)
    if samples.shape[0] <= 4:  # by plane
        samples = np.moveaxis(samples, 0, 2)
    return eight_bits(samples[..., :3] if samples.shape[2] >= 3 else samples[..., [0, 0, 0]])


def plain_study_uid(path: Path) -> str:
    """The same for the same file in the same place, so that a second run repeats the first."""
    return stand_in_uid("StudyInstanceUID", f"{path.resolve()}\\{digest(path)}")


def wrap_file(path: Path, study_uid: str, eye: Eye | None, number: int = 1) -> Dataset:
    """Dated when the file was last written, the best that is known."""
    written = datetime.fromtimestamp(path.stat().st_mtime, UTC).astimezone()
    return wrap(read_plain(path), study_uid, eye, written, number)


def wrap(
    pixels: bytes | Pixels, study_uid: str, eye: Eye | None, taken: datetime, number: int = 1
) -> Dataset:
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
    instance.StudyDate = instance.ContentDate = f"{taken:%Y%m%d}"
    instance.StudyTime = instance.ContentTime = f"{taken:%H%M%S}"
    instance.AcquisitionDateTime = f"{taken:%Y%m%d%H%M%S}"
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
    if isinstance(pixels, bytes) and streams.inspect(pixels).marker != streams.BASELINE:
        pixels = decode_jpeg(pixels)  # DICOM has retired progressive JPEG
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
