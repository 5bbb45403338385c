"""The cost of each size and form of photograph, and of a large folder, through `retinode analyze`.

    python -m benchmarks.inputs FOLDER_OF_JPEGS [--files 5000]

Sizes and forms go through the analysis process, which `analyze` and `serve` share.
"""

import argparse
import os
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cv2

from dicom_node.worker import Worker
from inference.decoding import decode_jpeg
from inference.options import Options
from tests import cameras, quirks
from tests.command_line import COMMAND

MEGAPIXELS = (1, 5, 12, 24)
FORMS = {
    "JPEG": (quirks.clean, 24),
    "uncompressed": (quirks.uncompressed, 12),
    "JPEG-LS": (quirks.jpeg_ls, 4),
    "JPEG 2000": (quirks.jpeg_2000, 4),
}


def resized(jpeg, megapixels):
    pixels = decode_jpeg(jpeg)
    zoom = (megapixels * 3e6 / pixels.size) ** 0.5
    return cameras.jpeg(cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA))


def sizes_and_forms(jpegs, folder):
    print(f"{'ms a photograph':16}" + "".join(f"{n:5} MP" for n in MEGAPIXELS))
    pictures = {n: [resized(each, n) for each in jpegs[:2]] for n in MEGAPIXELS}
    with Worker(Options()) as worker:
        for name, (form, count) in FORMS.items():
            row = f"{name:16}"
            for some in pictures.values():
                paths = [quirks.write(form, each, folder / str(n)) for n, each in enumerate(some)]
                worker.analyze(paths * 2)
                start = time.perf_counter()
                worker.analyze(paths * (count // len(paths)))
                row += f"{(time.perf_counter() - start) / count * 1000:8.0f}"
            print(row, flush=True)


def large_folder(paths, count, folder):
    """Hard links, so that the files are many and the disk's cache holds them."""
    copies = [folder / path.name for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        copy.write_bytes(path.read_bytes())
    (folder / "many").mkdir()
    for number, copy in enumerate(islice(cycle(copies), count)):
        os.link(copy, folder / "many" / f"{number}.jpg")
    start = time.perf_counter()
    command = [*COMMAND, "analyze", "--json", folder / "many"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        times = [time.perf_counter() - start for _ in child.stdout]
    assert len(times) == count and child.returncode == 0
    each = times[-1] / count * 1000
    print(f"{count} files: {each:.0f} ms each; the first result after {times[0]:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jpegs", type=Path)
    parser.add_argument("--files", type=int, default=5000, help="in the large folder")
    args = parser.parse_args()
    paths = sorted(args.jpegs.glob("*.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        sizes_and_forms([path.read_bytes() for path in paths], Path(scratch))
        large_folder(paths, args.files, Path(scratch))
