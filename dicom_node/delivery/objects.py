"""A DICOM object on its way to a PACS, and what the PACS's status means for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydicom import Dataset, dcmread
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID, ExplicitVRLittleEndian
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from dicom_node.delivery.destination import DeliveryError, Refused, TryLater

ALREADY_STORED = 0x0111  # as good as stored, since a UID of ours stands for one content
PASSING_FAILURES = {0x0110, 0x0213, *range(0xA700, 0xA800)}  # processing failure, no resources


@dataclass(frozen=True, slots=True)
class Outgoing:
    path: Path
    sop_class: UID
    uid: UID
    syntax: UID

    @classmethod
    def read(cls, path: Path) -> Self:
        meta = read_file_meta_info(path)
        uids = meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID, meta.TransferSyntaxUID
        return cls(path, *uids)

    def uncompressed(self) -> Dataset:
        """The same object, for a PACS that takes no JPEG or no deflate."""
        dataset = dcmread(self.path)
        if self.syntax.is_compressed:
            dataset.decompress(generate_instance_uid=False, decoding_plugin="pillow")
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        return dataset

    def failure(self, status: int, detail: str = "") -> DeliveryError:
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "see its log"
        cause = f"the PACS answered 0x{status:04X} ({meaning}) to {self.sop_class.name}"
        return (TryLater if status in PASSING_FAILURES else Refused)(cause, detail)


def raise_any(failures: Sequence[DeliveryError]) -> None:
    """While another try could still store something, the delivery is not refused for good."""
    if failures:
        raise next((each for each in failures if isinstance(each, TryLater)), failures[0])
