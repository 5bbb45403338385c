"""The ways in which cameras and gateways depart from a clean file.

Each function changes a clean instance of a right eye, or returns the bytes of the whole file.
`READABLE` ones hold the same photograph; `UNGRADED` ones map to a word of the expected reason.
"""

import io
import warnings

import cv2
import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, config, dcmwrite, uid
from pydicom.encaps import encapsulate, generate_frames

from inference.decoding import decode_jpeg
from tests import cameras

READABLE, UNGRADED = {}, {}


def readable(change):
    READABLE[change.__name__] = change
    return change


def ungraded(reason):
    def register(change):
        UNGRADED[change.__name__] = change, reason
        return change

    return register


def write(change, jpeg, path):
    instance = cameras.photograph(jpeg, "R")
    with config.disable_value_validation(), warnings.catch_warnings(action="ignore"):
        path.write_bytes(change(instance) or encoded(instance))
    return path


def encoded(instance):
    file = io.BytesIO()
    dcmwrite(file, instance, enforce_file_format=True)
    return file.getvalue()


def stream(instance):
    return next(generate_frames(instance.PixelData, number_of_frames=1))


def rgb(instance):
    return decode_jpeg(stream(instance))


def ycbcr(instance):
    return np.asarray(Image.fromarray(rgb(instance)).convert("YCbCr"))


def describe(instance, syntax, label, bits):
    instance.file_meta.TransferSyntaxUID, instance.PhotometricInterpretation = syntax, label
    instance.BitsAllocated = 8 if bits == 8 else 16
    instance.BitsStored, instance.HighBit = bits, bits - 1


def compressed(instance, data, syntax=uid.JPEGBaseline8Bit, label="YBR_FULL_422", bits=8, parts=1):
    describe(instance, syntax, label, bits)
    instance.PixelData = encapsulate([bytes(data)], fragments_per_frame=parts)


def native(instance, samples, label="RGB", bits=8, syntax=uid.ExplicitVRLittleEndian):
    describe(instance, syntax, label, bits)
    instance.add_new("PixelData", "OB" if bits == 8 else "OW", samples.tobytes())


def replace_picture(instance, pixels):
    instance.Rows, instance.Columns = pixels.shape[:2]
    compressed(instance, cameras.jpeg(pixels))


def deepened(instance, bits):
    return (rgb(instance) * ((2**bits - 1) / 255)).round().astype(np.uint16)


def code(value, scheme="SCT"):
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, scheme, "Meaning"
    return item


def without_markers(jpeg):
    """No JFIF or Adobe segment, and components numbered 1 to 3: nothing names the colour space."""
    while 0xE0 <= jpeg[3] <= 0xEF:
        jpeg = jpeg[:2] + jpeg[4 + int.from_bytes(jpeg[4:6]) :]
    data = bytearray(jpeg)
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[frame + 10 : frame + 19 : 3] = data[scan + 5 : scan + 11 : 2] = 1, 2, 3
    return bytes(data)


def full_chroma_jpeg(instance, **options):
    file = io.BytesIO()
    Image.fromarray(rgb(instance)).save(file, "JPEG", quality=98, subsampling=0, **options)
    return file.getvalue()


@readable
def clean(instance):
    pass


@readable
def uncompressed(instance):
    native(instance, rgb(instance))


@readable
def implicit_vr(instance):
    native(instance, rgb(instance), syntax=uid.ImplicitVRLittleEndian)


@readable
def deflated(instance):
    native(instance, rgb(instance), syntax=uid.DeflatedExplicitVRLittleEndian)


@readable
def big_endian(instance):
    native(instance, rgb(instance), syntax=uid.ExplicitVRBigEndian)


@readable
def big_endian_twelve_bits(instance):
    native(instance, deepened(instance, 12).astype(">u2"), "RGB", 12, uid.ExplicitVRBigEndian)


@readable
def big_endian_bytes_in_words(instance):
    words = np.frombuffer(rgb(instance).tobytes() + b"\0" * (rgb(instance).size % 2), "<u2")
    native(instance, words.byteswap(), syntax=uid.ExplicitVRBigEndian)
    instance["PixelData"].VR = "OW"


@readable
def by_plane(instance):
    native(instance, rgb(instance).transpose(2, 0, 1))
    instance.PlanarConfiguration = 1


@readable
def interleaved_flagged_by_plane(instance):
    uncompressed(instance)
    instance.PlanarConfiguration = 1


@readable
def native_ycbcr(instance):
    native(instance, ycbcr(instance), "YBR_FULL")


@readable
def native_ycbcr_422(instance):
    pairs = ycbcr(instance).reshape(-1, 6)
    native(instance, pairs[:, [0, 3, 1, 2]], "YBR_FULL_422")


@readable
def decompressed_with_its_old_label(instance):
    native(instance, rgb(instance), "YBR_FULL_422")


@readable
def native_ycbcr_labelled_rgb(instance):
    native(instance, ycbcr(instance))


@readable
def sixteen_bits(instance):
    native(instance, deepened(instance, 16), bits=16)
    instance.SOPClassUID = uid.OphthalmicPhotography16BitImageStorage


@readable
def twelve_bits_in_sixteen(instance):
    native(instance, deepened(instance, 12), bits=12)


@readable
def twelve_bits_that_claim_sixteen(instance):
    native(instance, deepened(instance, 12), bits=16)


def palette(instance):
    indexed = Image.fromarray(rgb(instance)).quantize(256, Image.Quantize.MEDIANCUT)
    native(instance, np.asarray(indexed), "PALETTE COLOR")
    instance.SamplesPerPixel = 1
    table = np.resize(np.array(indexed.getpalette(), "<u2"), (256, 3)) * 257
    for colour, entries in zip(("Red", "Green", "Blue"), table.T, strict=True):
        instance.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        instance.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())


@readable
def run_length(instance):
    uncompressed(instance)
    instance.compress(uid.RLELossless, generate_instance_uid=False)


@readable
def run_length_sixteen_bits(instance):
    native(instance, deepened(instance, 12), bits=12)
    instance.compress(uid.RLELossless, generate_instance_uid=False)


@readable
def jpeg_lossless(instance):
    data = imagecodecs.jpeg8_encode(rgb(instance), lossless=True, predictor=1)
    compressed(instance, data, uid.JPEGLosslessSV1, "RGB")


@readable
def jpeg_twelve_bits(instance):
    data = imagecodecs.jpeg8_encode(deepened(instance, 12), 98, bitspersample=12)
    compressed(instance, data, uid.JPEGExtended12Bit, bits=12)


@readable
def jpeg_ls(instance):
    compressed(instance, imagecodecs.jpegls_encode(rgb(instance)), uid.JPEGLSLossless, "RGB")


@readable
def jpeg_2000(instance):
    data = imagecodecs.jpeg2k_encode(rgb(instance), codecformat="j2k", reversible=True)
    compressed(instance, data, uid.JPEG2000Lossless, "YBR_RCT")


@readable
def jpeg_2000_in_a_container(instance):
    data = imagecodecs.jpeg2k_encode(rgb(instance), 50, codecformat="jp2", reversible=False)
    compressed(instance, data, uid.JPEG2000, "YBR_ICT")


@readable
def high_throughput_jpeg_2000(instance):
    data = imagecodecs.htj2k_encode(rgb(instance), reversible=True)
    compressed(instance, data, uid.HTJ2KLossless, "YBR_RCT")


@readable
def jpeg_in_fragments(instance):
    compressed(instance, stream(instance), parts=7)


@readable
def no_offset_table(instance):
    instance.PixelData = encapsulate([stream(instance)], has_bot=False)[8:]


@readable
def junk_after_the_pixels(instance):
    return encoded(instance) + b"\xfc\xff" + bytes(range(200))


@readable
def progressive_jpeg(instance):
    compressed(instance, full_chroma_jpeg(instance, progressive=True))


@readable
def adobe_rgb_jpeg(instance):
    compressed(instance, full_chroma_jpeg(instance, keep_rgb=True), label="RGB")


@readable
def unmarked_rgb_jpeg(instance):
    compressed(instance, without_markers(full_chroma_jpeg(instance, keep_rgb=True)), label="RGB")


@readable
def unmarked_ycbcr_jpeg_labelled_rgb(instance):
    compressed(instance, without_markers(full_chroma_jpeg(instance)), label="RGB")


@readable
def jpeg_flagged_by_plane(instance):
    instance.PlanarConfiguration = 1


@readable
def jpeg_with_an_exif_orientation(instance):
    exif = Image.Exif()
    exif[0x0112] = 6
    compressed(instance, full_chroma_jpeg(instance, exif=exif))


@readable
def jpeg_under_another_syntax(instance):
    instance.file_meta.TransferSyntaxUID = uid.JPEG2000


@readable
def no_preamble(instance):
    return encoded(instance)[132:]


@readable
def no_file_meta(instance):
    implicit_vr(instance)
    data = encoded(instance)
    return data[144 + int.from_bytes(data[140:144], "little") :]


@readable
def implicit_vr_labelled_explicit(instance):
    body = no_file_meta(instance)
    instance.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data = encoded(instance)
    return data[: 144 + int.from_bytes(data[140:144], "little")] + body


@readable
def secondary_capture(instance):
    instance.SOPClassUID, instance.Modality = uid.SecondaryCaptureImageStorage, "OT"
    del instance.NumberOfFrames, instance.ImageType, instance.AnatomicRegionSequence


@readable
def vl_photographic(instance):
    instance.SOPClassUID, instance.Modality = uid.VLPhotographicImageStorage, "XC"
    del instance.NumberOfFrames


@readable
def absent_type_2(instance):
    for keyword in ("PatientName", "PatientSex", "StudyDate", "StudyID", "AccessionNumber"):
        delattr(instance, keyword)


@readable
def invalid_values(instance):
    instance.PatientSex, instance.PatientBirthDate = "U", "00000000"
    instance.StudyDate, instance.StudyTime = "2026-09-14", "9:30:00"
    instance.StudyID, instance.StudyDescription = "S" * 40, "Screening " * 20
    instance.NumberOfFrames, instance.PixelSpacing = 0, [0, 0]
    instance.TimezoneOffsetFromUTC, instance.FrameOfReferenceUID = "CET", uid.generate_uid()


@readable
def malformed_uids(instance):
    instance.SOPInstanceUID = "../../" + instance.SOPInstanceUID[-20:]
    instance.SeriesInstanceUID = "1.2." + "3" * 70


@readable
def utf_8_name_labelled_latin_1(instance):
    instance.SpecificCharacterSet, instance.PatientName = "ISO_IR 100", "Nguyễn^Thị".encode()


@readable
def markup_in_the_name(instance):
    instance.SpecificCharacterSet, instance.PatientName = "ISO_IR 192", "<i>李</i>^[red]D'Arcy & Co"


@readable
def eye_as_od_on_the_series(instance):
    del instance.ImageLaterality
    instance.Laterality = "od"


@readable
def conflicting_lateralities(instance):
    instance.ImageLaterality, instance.Laterality = "L", "R"


@ungraded("angiogram")
def angiogram_by_srt_code(instance):
    instance.ContrastBolusAgentSequence = [code("C-B02CC", "SRT")]


@ungraded("autofluorescence")
def autofluorescence(instance):
    instance.ImageType = ["ORIGINAL", "PRIMARY", "", "Autofluorescence"]


@ungraded("filter")
def green_filter(instance):
    instance.LightPathFilterTypeStackCodeSequence = [code("445465004")]


@ungraded("montage")
def montage(instance):
    instance.ImageType = ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]


@ungraded("wide-field")
def wide_field(instance):
    instance.HorizontalFieldOfView = 133


@ungraded("front of the eye")
def cornea(instance):
    instance.AnatomicRegionSequence = [code("28726007")]


@ungraded("greyscale")
def greyscale(instance):
    native(instance, rgb(instance)[..., 1], "MONOCHROME2")
    instance.SamplesPerPixel = 1


@ungraded("CT Image")
def computed_tomography(instance):
    instance.SOPClassUID = uid.CTImageStorage


@ungraded("truncated")
def truncated_jpeg(instance):
    compressed(instance, stream(instance)[: len(stream(instance)) // 2])


@ungraded("truncated")
def truncated_lossless_jpeg(instance):
    jpeg_lossless(instance)
    compressed(instance, stream(instance)[:-50_000], uid.JPEGLosslessSV1, "RGB")


@ungraded("truncated")
def truncated_jpeg_2000(instance):
    jpeg_2000(instance)
    compressed(instance, stream(instance)[:-50_000] + b"\xff\xd9", uid.JPEG2000Lossless, "YBR_RCT")


@ungraded("truncated")
def truncated_run_length(instance):
    run_length(instance)
    compressed(instance, stream(instance)[:-50_000], uid.RLELossless, "RGB")


@ungraded("truncated")
def truncated_file(instance):
    return encoded(instance)[:-5000]


@ungraded("truncated")
def truncated_uncompressed_file(instance):
    uncompressed(instance)
    return encoded(instance)[:-5000]


@ungraded("truncated")
def a_frame_missing(instance):
    instance.NumberOfFrames = 2


@ungraded("no pixel data")
def no_pixel_data(instance):
    del instance.PixelData


@ungraded("Columns and Rows")
def rows_and_columns_swapped(instance):
    instance.Rows, instance.Columns = instance.Columns, instance.Rows


@ungraded("Columns and Rows")
def uncompressed_rows_and_columns_swapped(instance):
    uncompressed(instance)
    rows_and_columns_swapped(instance)


@ungraded("size limit")
def header_past_the_limit(instance):
    instance.Rows = instance.Columns = 50_000


@ungraded("size limit")
def jpeg_past_the_limit(instance):
    data = bytearray(stream(instance))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = (50_000).to_bytes(2) * 2
    compressed(instance, data)


@ungraded("size limit")
def jpeg_2000_past_the_limit(instance):
    data = bytearray(imagecodecs.jpeg2k_encode(rgb(instance)[:64, :64], codecformat="j2k"))
    data[8:16] = (500_000).to_bytes(4) * 2
    compressed(instance, data, uid.JPEG2000Lossless, "YBR_RCT")


@ungraded("limit of 64")
def frames_past_the_limit(instance):
    instance.NumberOfFrames = 2_000_000_000


def red_free_labelled_colour(instance):
    replace_picture(instance, rgb(instance)[..., [1, 1, 1]])


def red_and_blue_swapped(instance):
    replace_picture(instance, rgb(instance)[..., ::-1])


def scanned_page(instance):
    page = np.full((1400, 1000, 3), 250, np.uint8)
    for line in range(100, 1300, 60):
        cv2.putText(page, "Referral for eye screening", (80, line), 0, 1.6, (0, 0, 0), 2)
    replace_picture(instance, page)


def blink(instance):
    replace_picture(instance, rgb(instance) // 32)


def out_of_focus(instance):
    replace_picture(instance, cv2.GaussianBlur(rgb(instance), (0, 0), 16))


def thumbnail(instance):
    replace_picture(instance, cv2.resize(rgb(instance), (240, 236), interpolation=cv2.INTER_AREA))


UNGRADED_BY_PIXELS = (
    palette,
    red_free_labelled_colour,
    red_and_blue_swapped,
    scanned_page,
    blink,
    out_of_focus,
    thumbnail,
)
"""Sound files, whose pictures only the analyzer can rule out."""
