"""DICOM photographs and studies as a camera would send them.

    photograph(retina("R"), "R", PatientID="P7")        one instance
    study(right=[jpeg], left=[jpeg], PatientID="P7")    instances that share a study
    save(instances, folder)                             their paths

An image is JPEG bytes, a JPEG's path, or RGB pixels (stored uncompressed).
"""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from pydicom import Dataset, config, uid

from dicom_node.demo.simulation import with_lesions
from dicom_node.intake.plain import wrap
from inference.findings import Eye

PATIENT = {
    "PatientName": "Okafor^Amara",
    "PatientID": "MRN4711",
    "IssuerOfPatientID": "CLINIC",
    "PatientBirthDate": "19580412",
    "PatientSex": "F",
    "StudyDate": "20260914",
    "StudyTime": "093000",
    "StudyID": "1",
    "AccessionNumber": "ACC0815",
    "Manufacturer": "Example Optics",
    "ManufacturerModelName": "Fundus 45",
}


@cache
def retina_pixels(eye="L"):
    """A healthy eye, 1411 pixels square. The right one is the left one mirrored."""
    left = skimage.data.retina()
    pixels = np.ascontiguousarray(left if eye == "L" else left[:, ::-1])
    pixels.flags.writeable = False
    return pixels


@cache
def retina(eye="L"):
    return jpeg(retina_pixels(eye))


@cache
def blurred(eye="L"):
    return jpeg(cv2.GaussianBlur(retina_pixels(eye), (0, 0), 18))


@cache
def diseased(eye="L"):
    """Referable, and urgently: the demo's simulated haemorrhages and exudates."""
    left = with_lesions(retina_pixels("L"), severe=True)
    return jpeg(left if eye == "L" else left[:, ::-1])


def jpeg(pixels, quality=95):
    bgr = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def photograph(image=None, eye="L", **attributes):
    """An Ophthalmic Photography instance with fresh UIDs. An attribute given as None is removed."""
    image = retina(eye or "L") if image is None else image
    image = image.read_bytes() if isinstance(image, Path) else image
    study_uid = attributes.get("StudyInstanceUID") or uid.generate_uid()
    instance = wrap(image, study_uid, Eye(eye or "L"), datetime(2026, 9, 14, 9, 30, tzinfo=UTC))
    instance.SOPInstanceUID = uid.generate_uid()
    with config.disable_value_validation():
        for keyword, value in {**PATIENT, "ImageLaterality": eye, **attributes}.items():
            instance.pop(keyword, None)
            if value is not None:
                setattr(instance, keyword, value)
    return instance


def study(right=None, left=None, **attributes):
    """With neither eye given, a healthy photograph of each."""
    if right is None and left is None:
        right, left = [retina("R")], [retina("L")]
    shots = [(image, "R") for image in right or []] + [(image, "L") for image in left or []]
    attributes = {"StudyInstanceUID": uid.generate_uid(), **attributes}
    return [
        photograph(image, eye, InstanceNumber=number, **attributes)
        for number, (image, eye) in enumerate(shots, 1)
    ]


def write(instance, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with config.disable_value_validation():
        instance.save_as(path, enforce_file_format=True)
    return path


def save(instances: list[Dataset], folder):
    return [write(instance, folder / f"{instance.SOPInstanceUID}.dcm") for instance in instances]
