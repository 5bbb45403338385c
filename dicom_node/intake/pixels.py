"""Take one frame out of a DICOM instance's PixelData."""

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_fragments
from pydicom.pixels.processing import apply_color_lut

from dicom_node.intake import streams
from dicom_node.intake.colour import Samples, eight_bits, to_rgb
from dicom_node.intake.header import frame_count
from dicom_node.intake.limits import UnreadableError, check_frames, check_pixels
from inference.photograph import Pixels

_ITEM = b"\xfe\xff\x00\xe0"
_STREAM_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")


def check_size(header: Dataset) -> None:
    columns, rows = header.get("Columns"), header.get("Rows")
    if not (isinstance(columns, int) and isinstance(rows, int) and columns and rows):
        raise UnreadableError("no pixel data: the header has no Rows and Columns")
    check_pixels(columns, rows)
    check_frames(frame_count(header))


def encoded_frames(raw: Dataset, header: Dataset) -> list[memoryview]:
    data, count = raw.get("PixelData"), frame_count(header)
    if not data:
        raise UnreadableError("no pixel data: it is absent, or the file is truncated")
    if not _is_encapsulated(raw):
        length = _frame_length(header, len(data) // count)
        frames = [memoryview(data)[n * length :][:length] for n in range(len(data) // length)]
    else:
        # Offset tables are often empty or wrong, so frames are told apart by how they start.
        is_rle = header.file_meta.TransferSyntaxUID == uid.RLELossless
        groups: list[list[bytes]] = []
        for number, fragment in enumerate(generate_fragments(data)):
            if number == 0 and not fragment.startswith(_STREAM_STARTS):
                continue  # the offset table
            if not groups or fragment.startswith(_STREAM_STARTS) or (is_rle and count > 1):
                groups.append([])
            groups[-1].append(fragment)
        frames = [memoryview(b"".join(group)) for group in groups]
    if len(frames) < count:
        raise UnreadableError("the pixel data is truncated: it is shorter than the header says")
    if len(frames) > count:
        raise UnreadableError("the pixel data holds more frames than the header says")
    return frames


def decode_frame(
    frame: memoryview, raw: Dataset, header: Dataset, min_side: int = 0
) -> bytes | Pixels:
    label = str(header.get("PhotometricInterpretation"))
    if not _is_encapsulated(raw):
        samples = _native(frame, raw, header)
    elif bytes(frame[:8]).startswith(_STREAM_STARTS):
        stream = streams.inspect(bytes(frame))
        if stream.size != (header.Columns, header.Rows):
            raise _size_mismatch(header, *stream.size)
        if not label.startswith("PALETTE") or stream.channels != 1:
            return streams.decode(stream, label, min_side)
        samples = np.atleast_3d(streams.samples(stream))
    elif header.file_meta.TransferSyntaxUID == uid.RLELossless:
        samples = _run_length(frame, header)
    else:
        raise UnreadableError(
            "the compressed pixel data is corrupt, or in a form that is not supported "
            f"({header.file_meta.TransferSyntaxUID.name})"
        )
    if label.startswith("PALETTE") and samples.shape[2] == 1:
        return eight_bits(apply_color_lut(samples[..., 0], raw)[..., :3])
    pixels = eight_bits(samples[..., :3], header.get("BitsStored") or 16)
    if samples.shape[2] == 1:
        return np.dstack([pixels] * 3)
    return to_rgb(pixels, label.startswith("YBR"))


def _is_encapsulated(raw: Dataset) -> bool:
    return bool(raw.PixelData.startswith(_ITEM))


def _size_mismatch(header: Dataset, columns: int, rows: int) -> UnreadableError:
    """Marks drawn at the header's size would land in the wrong place, so this is not repaired."""
    return UnreadableError(
        f"the header's Columns and Rows ({header.Columns} x {header.Rows}) do not match "
        f"the size of the pixel data ({columns} x {rows})"
    )


def _sample_bytes(header: Dataset) -> int:
    bits, channels = header.get("BitsAllocated"), header.get("SamplesPerPixel")
    if bits not in (8, 16) or channels not in (1, 3, 4):
        raise UnreadableError(
            f"pixel data with {channels} channels of {bits} bits is not supported"
        )
    return int(bits // 8)


def _frame_length(header: Dataset, available: int) -> int:
    """Decompressed pixels often keep the label YBR_FULL_422, though no longer subsampled."""
    plane = int(header.Rows * header.Columns * _sample_bytes(header))
    if str(header.get("PhotometricInterpretation")).endswith("422") and available // 2 == plane:
        return plane * 2
    length = plane * int(header.SamplesPerPixel)
    if length + header.Columns < available < 2 * length:
        raise UnreadableError("the pixel data is longer than the header's Rows and Columns allow")
    return length


def _native(frame: memoryview, raw: Dataset, header: Dataset) -> Samples:
    rows, columns, channels = header.Rows, header.Columns, header.SamplesPerPixel
    flat: Samples = np.frombuffer(frame, f"<u{_sample_bytes(header)}")
    if raw.original_encoding[1] is False and (flat.itemsize == 2 or raw["PixelData"].VR == "OW"):
        flat = np.frombuffer(frame, "<u2").byteswap().view(flat.dtype)
    if flat.size < rows * columns * channels:  # PS3.3 C.7.6.3.1.2: Y Y Cb Cr for each two pixels
        return flat.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(rows, columns, 3)
    by_plane = channels > 1 and header.get("PlanarConfiguration") == 1
    by_plane = by_plane and not _repeats(flat, every=channels, rather_than=1)
    step = 1 if by_plane else channels
    if _repeats(flat, every=rows * step, rather_than=columns * step):
        raise _size_mismatch(header, rows, columns)
    if by_plane:
        return np.asarray(cv2.merge(list(flat.reshape(channels, rows, columns))), flat.dtype)
    return flat.reshape(rows, columns, channels)


def _repeats(flat: Samples, every: int, rather_than: int) -> bool:
    """Neighbouring pixels are alike, which shows how the samples are really laid out."""
    at = np.linspace(0, max(0, flat.size - 1 - max(every, rather_than)), 4001).astype(int)
    near, far = (
        np.abs(flat.take(at + lag, mode="clip").astype(int) - flat[at]).mean()
        for lag in (every, rather_than)
    )
    return bool(near < far / 2)


def _run_length(frame: memoryview, header: Dataset) -> Samples:
    """PS3.5 G.2: always by plane. Decoding into a fixed array bounds what a stream can claim."""
    dtype = np.dtype(f"<u{_sample_bytes(header)}")
    size = header.SamplesPerPixel * header.Rows * header.Columns * dtype.itemsize
    try:
        decoded = imagecodecs.dicomrle_decode(bytes(frame), dtype, out=size)
        planes = np.frombuffer(decoded, dtype).reshape(-1, header.Rows, header.Columns)
    except (RuntimeError, ValueError):
        raise UnreadableError("the compressed pixel data is corrupt or truncated") from None
    return np.atleast_3d(np.asarray(cv2.merge(list(planes)), dtype))
