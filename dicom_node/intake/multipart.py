"""A `multipart/related` body of DICOM files (PS3.18 8.6), as STOW-RS and WADO-RS carry them."""

from contextlib import suppress
from io import BytesIO

from pydicom.dataset import Dataset
from pydicom.filereader import read_partial
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from dicom_node.intake.spool import Answer, Arrival, Spool

MEDIA_TYPE = 'multipart/related; type="application/dicom"'
MAX_PARTS = 10_000
HEAD_BYTES = 4096
SOP_INSTANCE_UID = 0x0008_0018


class BodyError(Exception):
    def __init__(self, http_status: int, cause: str) -> None:
        super().__init__(cause)
        self.http_status = http_status


class Parts:
    """Takes the body in pieces, and keeps each file as it ends."""

    def __init__(self, spool: Spool, caller: str, content_type: str) -> None:
        media_type, options = parse_options_header(content_type)
        part_type = options.get(b"type", b"application/dicom").lower().partition(b";")[0]
        if (media_type.lower(), part_type) != (b"multipart/related", b"application/dicom"):
            raise BodyError(415, f"the body must be {MEDIA_TYPE}")
        if not 0 < len(options.get(b"boundary", b"")) <= 200:
            raise BodyError(400, "the Content-Type has no usable boundary")
        self._spool, self._caller = spool, caller
        self._parser = MultipartParser(
            options[b"boundary"],
            {"on_part_data": self._data, "on_part_end": self._part_end, "on_end": self._end},
        )
        self._head = b""
        self._reference = Dataset()
        self._arrival: Arrival | None = None
        self._results: list[tuple[Dataset, Answer]] = []
        self._complete = False

    def write(self, data: bytes) -> None:
        try:
            self._parser.write(data)
        except FormParserError:
            raise BodyError(400, "the multipart body is malformed") from None

    def finish(self) -> list[tuple[Dataset, Answer]]:
        """For each part, the class and instance that it names, and what became of it."""
        if not self._complete or not self._results:
            raise BodyError(400, "the multipart body is empty or cut short")
        return self._results

    def close(self) -> None:
        if self._arrival:
            self._arrival.close()

    def _data(self, data: bytes, start: int, end: int) -> None:
        if self._arrival:
            self._arrival.write(data[start:end])
        else:
            self._head += data[start:end]
            if len(self._head) >= HEAD_BYTES:
                self._begin()

    def _begin(self) -> Arrival:
        self._reference = _reference(self._head)
        sop_class = self._reference.get("ReferencedSOPClassUID")
        self._arrival = Arrival(self._spool, sop_class, self._caller)
        self._arrival.write(self._head)
        return self._arrival

    def _part_end(self) -> None:
        if len(self._results) >= MAX_PARTS:
            raise BodyError(413, f"more than {MAX_PARTS} objects in one request")
        answer = (self._arrival or self._begin()).finish()
        self._results.append((self._reference, answer))
        self._head, self._arrival = b"", None

    def _end(self) -> None:
        self._complete = True


def _reference(head: bytes) -> Dataset:
    """The class and instance that the data set itself names, as far as its first bytes tell."""
    reference = Dataset()
    with suppress(Exception):  # pydicom raises many kinds; the intake judges the whole file
        start = read_partial(BytesIO(head), lambda tag, *_: tag > SOP_INSTANCE_UID, force=True)
        reference.ReferencedSOPInstanceUID = str(start.SOPInstanceUID)
        if start.SOPClassUID.is_valid:
            reference.ReferencedSOPClassUID = start.SOPClassUID
    return reference
