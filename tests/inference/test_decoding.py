import cv2
import numpy as np
import pytest
from skimage import data

from inference.decoding import DamagedJpegError, decode_jpeg

JPEG = cv2.imencode(".jpg", data.retina()[..., ::-1])[1].tobytes()
SCAN = JPEG.index(b"\xff\xda")
PADDED_HEADER = JPEG[:SCAN] + b"\0\0\0" + JPEG[SCAN:]


@pytest.mark.parametrize(
    "saved",
    [JPEG + b"\0", JPEG + b"vendor trailer", JPEG[:-2] + bytes(40) + JPEG[-2:], PADDED_HEADER],
    ids=["even length", "trailer", "padding before the end", "padding in the header"],
)
def test_padding_that_cameras_add_changes_no_pixel(saved):
    assert np.array_equal(decode_jpeg(saved), decode_jpeg(JPEG))


@pytest.mark.parametrize(
    "damaged",
    [
        JPEG[: len(JPEG) // 2],
        JPEG[: len(JPEG) // 2] + b"\xff\xd9",
        PADDED_HEADER[: len(JPEG) // 2],
        PADDED_HEADER[: len(JPEG) // 2] + b"\xff\xd9",
        b"not a JPEG",
        b"",
    ],
    ids=["cut", "cut and closed", "padded and cut", "padded, cut and closed", "text", "empty"],
)
def test_a_stream_with_pixels_missing_is_refused(damaged):
    with pytest.raises(DamagedJpegError, match="truncated or damaged"):
        decode_jpeg(damaged)


def test_it_decodes_no_larger_than_needed():
    assert decode_jpeg(JPEG, min_side=700).shape == (706, 706, 3)
    assert decode_jpeg(JPEG, min_side=710).shape == (1411, 1411, 3)
