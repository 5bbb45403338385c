"""The studies that the demo's camera sends."""

import io
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from pydicom import Dataset, uid

from dicom_node.demo.simulation import with_lesions
from dicom_node.intake.files import Kind, kind_of
from dicom_node.intake.header import read_header, read_raw, reading
from dicom_node.intake.limits import UnreadableError, check_bytes
from dicom_node.intake.plain import wrap, wrap_file
from inference.findings import Eye
from inference.photograph import Pixels


def healthy_left_eye() -> Pixels:
    """Mikael Häggström's photograph, which he put in the public domain (CC0)."""
    return np.asarray(skimage.data.retina(), np.uint8)  # type: ignore[no-untyped-call]


def examples() -> list[Dataset]:
    """Each right eye is a left one mirrored."""
    healthy, now = healthy_left_eye(), datetime.now(UTC).astimezone()
    blurred = np.asarray(cv2.GaussianBlur(healthy, (0, 0), 18), np.uint8)
    severe, mild = with_lesions(healthy, severe=True), with_lesions(healthy, severe=False)
    patients = {
        "Demo^Healthy": ((healthy, ""), (healthy, "")),
        "Demo^Simulated lesions": ((severe, "SIMULATED LESIONS"), (mild, "SIMULATED LESIONS")),
        "Demo^Blurred left eye": ((healthy, ""), (blurred, "SIMULATED BLUR")),
    }
    instances = []
    for patient, (name, eyes) in enumerate(patients.items(), 1):
        study_uid = uid.generate_uid(None)
        for number, (eye, (pixels, caption)) in enumerate(zip(Eye, eyes, strict=True), 1):
            shot = pixels[:, ::-1] if eye is Eye.RIGHT else pixels
            # The node notices one photograph under two patients, so each bears its own number.
            jpeg = _captioned(shot, f"DEMO-{patient}\n{caption}")
            instances.append(_named(wrap(jpeg, study_uid, eye, now, number), name, patient))
            instances[-1].BurnedInAnnotation = "YES"
    return instances


def from_files(paths: Sequence[Path], complain: Callable[[Path, str], None]) -> list[Dataset]:
    """DICOM files keep their patients and studies. Plain images together make one study."""
    study_uid, instances = uid.generate_uid(None), []
    for number, path in enumerate(paths, 1):
        try:
            with reading():
                if kind_of(path) is Kind.PLAIN:
                    instance = wrap_file(path, study_uid, None, number)
                    instances.append(_named(instance, "Demo^Your photographs", 1))
                else:
                    instances.append(_sendable(path))
        except UnreadableError as error:
            complain(path, str(error))
    return instances


def _sendable(path: Path) -> Dataset:
    header = read_header(path)
    check_bytes(path.stat().st_size)
    instance = read_raw(path, pixels=True)
    instance.SOPClassUID, instance.SOPInstanceUID = header.SOPClassUID, header.SOPInstanceUID
    instance.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    return instance


def _captioned(pixels: Pixels, caption: str) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    ImageDraw.Draw(image).text((20, image.height - 76), caption, "white", font_size=26)
    image.save(file, "JPEG", quality=95)
    return file.getvalue()


def _named(instance: Dataset, name: str, patient: int) -> Dataset:
    instance.PatientName, instance.PatientID = name, f"DEMO-{patient}"
    instance.AccessionNumber, instance.Manufacturer = f"A{patient:04}", "Demo camera"
    return instance
