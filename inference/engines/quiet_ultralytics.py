"""Import ultralytics without what its import does to the process.

Left alone it looks up hosts, writes settings in the home folder, may install packages, turns off
OpenCV's and OpenMP's threads, and replaces functions of torch and Pillow.
"""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import torch
from PIL import Image

__all__ = [
    "DEFAULT_CFG",
    "BboxLoss",
    "C2f",
    "DetectionModel",
    "RepNCSPELAN4",
    "v8DetectionLoss",
]


@contextmanager
def _contained() -> Iterator[None]:
    environment, threads = dict(os.environ), cv2.getNumThreads()
    save, open_image = torch.save, Image.open
    with tempfile.TemporaryDirectory() as settings, warnings.catch_warnings(), np.printoptions():
        os.environ.update(
            YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=settings
        )
        try:
            yield
        finally:
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)
            cv2.setNumThreads(threads)
            torch.save, Image.open = save, open_image


with _contained():
    from ultralytics.nn.modules import C2f, RepNCSPELAN4
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils import DEFAULT_CFG
    from ultralytics.utils.loss import BboxLoss, v8DetectionLoss
