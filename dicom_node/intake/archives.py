"""A PACS as a source: C-FIND with C-GET or C-MOVE, or QIDO-RS with WADO-RS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote, urlencode

import httpx
from pydicom import Dataset, config
from pydicom.datadict import tag_for_keyword
from pydicom.multival import MultiValue
from pynetdicom import build_context, build_role, evt

from dicom_node.delivery.association import associate
from dicom_node.delivery.destination import DeliveryError, Refused, TryLater
from dicom_node.delivery.http import pacs_client, request, require_success
from dicom_node.delivery.network import unreachable
from dicom_node.delivery.settings import PacsSettings
from dicom_node.intake.acceptor import file_head
from dicom_node.intake.multipart import MEDIA_TYPE, BodyError, Parts
from dicom_node.intake.scp import Scp
from dicom_node.intake.selection import PHOTOGRAPH_CLASSES, TRANSFER_SYNTAXES
from dicom_node.intake.settings import DicomSettings
from dicom_node.intake.spool import Arrival, Spool
from dicom_node.ports import PortError

FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{each}" for each in (1, 2, 3))  # Study Root
PENDING = (0xFF00, 0xFF01)
MOVE_DESTINATION_UNKNOWN = 0xA801
QIDO_PAGE = 1000
UID_OF = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}

Match = dict[str, str]
"""Keyword -> value, with backslashes between several values."""


class Incomplete(Exception):
    """One query or retrieval fell short. Others may still work, unlike after a `DeliveryError`."""


class Archive(Protocol):
    def find(self, level: str, keys: Mapping[str, str]) -> list[Match]:
        """Every match has all the keys, and its level's UID. An empty key matches anything."""

    def retrieve(self, study: str, series: str, instances: Sequence[str]) -> None:
        """Into the spool."""


@dataclass(frozen=True, slots=True)
class MoveTo:
    """Where the PACS sends for C-MOVE: never the service, which would take it for live work."""

    ae_title: str
    port: int


@contextmanager
def open_archive(
    pacs: PacsSettings, dicom: DicomSettings, spool: Spool, move: MoveTo | None
) -> Iterator[Archive]:
    if pacs.url:
        with pacs_client(pacs) as client:
            yield WebArchive(client, spool)
    elif move:
        callers = (pacs.ae_title, *dicom.allowed_callers)
        listener = dicom.model_copy(update={"port": move.port, "allowed_callers": callers})
        scp = Scp(listener, spool)
        try:
            scp.start()
        except PortError as error:
            raise Refused(str(error)) from None
        try:
            yield DimseArchive(pacs, dicom.ae_title, spool, move)
        finally:
            scp.stop()
    else:
        yield DimseArchive(pacs, dicom.ae_title, spool, None)


@dataclass(frozen=True, slots=True)
class DimseArchive:
    pacs: PacsSettings
    own_ae_title: str
    spool: Spool
    move: MoveTo | None

    def find(self, level: str, keys: Mapping[str, str]) -> list[Match]:
        keys = {UID_OF[level]: "", **keys}
        with associate(self.pacs, self.own_ae_title, [build_context(FIND)]) as association:
            responses = list(association.send_c_find(_identifier(level, keys), FIND))
        status = _final_status(responses, "C-FIND")
        if status != 0:
            raise Incomplete(
                f"the PACS cut a query short (0x{status:04X}): raise its limit on results,"
                f" and let {self.own_ae_title} query"
            )
        found = [each for _, each in responses if each is not None]
        return [{key: _text(each.get(key)) for key in keys} for each in found]

    def retrieve(self, study: str, series: str, instances: Sequence[str]) -> None:
        uids = dict(zip(UID_OF.values(), (study, series, "\\".join(instances)), strict=True))
        identifier = _identifier("IMAGE", uids)
        if self.move:
            self._move(identifier, self.move)
        else:
            self._get(identifier)

    def _get(self, identifier: Dataset) -> None:
        # A context for each syntax lets the PACS send every image as it holds it.
        contexts = [
            build_context(each, syntax)
            for each in PHOTOGRAPH_CLASSES
            for syntax in TRANSFER_SYNTAXES
        ]
        with associate(
            self.pacs,
            self.own_ae_title,
            [build_context(GET), *contexts],
            ext_neg=[build_role(each, scp_role=True) for each in PHOTOGRAPH_CLASSES],
            evt_handlers=[(evt.EVT_C_STORE, self._store)],
        ) as association:
            if all(each.abstract_syntax != GET for each in association.accepted_contexts):
                raise Refused("the PACS does not offer C-GET: use C-MOVE, with --move-port")
            status = _final_status(list(association.send_c_get(identifier, GET)), "C-GET")
        _require_all(status, "check its log, and dicom.max_object_megabytes")

    def _move(self, identifier: Dataset, to: MoveTo) -> None:
        with associate(self.pacs, self.own_ae_title, [build_context(MOVE)]) as association:
            status = _final_status(
                list(association.send_c_move(identifier, to.ae_title, MOVE)), "C-MOVE"
            )
        advice = f"check that the PACS knows {to.ae_title} at this machine's port {to.port}"
        if status == MOVE_DESTINATION_UNKNOWN:
            raise Refused(advice)
        _require_all(status, advice)

    def _store(self, event: Any) -> int:
        sop_class, instance = (
            event.request.AffectedSOPClassUID,
            event.request.AffectedSOPInstanceUID,
        )
        with closing(Arrival(self.spool, sop_class, self.pacs.name)) as arrival:
            arrival.write(file_head(sop_class, instance, event.context.transfer_syntax))
            arrival.write(event.request.DataSet.getvalue())
            return arrival.finish().status.value


@dataclass(frozen=True, slots=True)
class WebArchive:
    client: httpx.Client
    spool: Spool

    def find(self, level: str, keys: Mapping[str, str]) -> list[Match]:
        keys = {UID_OF[level]: "", **keys}
        path = _path([keys[each] for each in UID_OF.values() if keys.get(each)])
        query = {key: value for key, value in keys.items() if value and key not in UID_OF.values()}
        found = self._pages(path, query, list(keys))
        # Orthanc 1.10 does not undo percent-encoding, so a value that needs it matches nothing.
        loose = {key: re.sub(r"[^\w.-]+", "*", text, flags=re.ASCII) for key, text in query.items()}
        return found if found or loose == query else self._pages(path, loose, list(keys))

    def retrieve(self, study: str, series: str, instances: Sequence[str]) -> None:
        accept = {"Accept": f"{MEDIA_TYPE}; transfer-syntax=*"}
        for instance in instances:
            try:
                path = _path([study, series, instance])
                with self.client.stream("GET", path, headers=accept) as response:
                    self._keep(response)
            except httpx.RequestError as error:
                raise unreachable(self.client.base_url.netloc.decode(), error) from None

    def _pages(self, path: str, query: Match, keys: Sequence[str]) -> list[Match]:
        """Until one brings nothing new, since a server may cap pages without saying so."""
        query = query | {"includefield": ",".join(map(_tag, keys)), "limit": str(QIDO_PAGE)}
        url = f"{path}?{urlencode(query, safe='*?,', quote_via=quote)}"
        found: dict[tuple[str, ...], Match] = {}
        offset = 0
        while True:
            page = self._page(f"{url}&offset={offset}", keys)
            matches = {tuple(each.values()): each for each in page}
            if matches.keys() <= found.keys():
                return list(found.values())
            found |= matches
            offset += len(page)

    def _page(self, url: str, keys: Sequence[str]) -> list[Match]:
        response = request(self.client, "GET", url, headers={"Accept": "application/dicom+json"})
        require_success(response, "a QIDO-RS query")
        try:
            return [
                {key: _text(each.get(_tag(key), {}).get("Value")) for key in keys}
                for each in (response.json() if response.content else [])
            ]
        except (ValueError, TypeError, AttributeError):
            raise Refused("the answer to a QIDO-RS query is not DICOM JSON: check url") from None

    def _keep(self, response: httpx.Response) -> None:
        try:
            if not response.is_success:
                response.read()
                require_success(response, "a WADO-RS request")
            content_type = response.headers.get("Content-Type", "")
            with closing(Parts(self.spool, "WADO-RS", content_type)) as parts:
                for chunk in response.iter_bytes():
                    parts.write(chunk)
                answers = [answer for _, answer in parts.finish()]
        except (BodyError, DeliveryError) as error:
            raise Incomplete(str(error)) from None
        if causes := [answer.comment for answer in answers if answer.status]:
            raise Incomplete(causes[0])


def _identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    with config.disable_value_validation():  # an archive's UIDs must go back to it as they are
        for keyword, value in keys.items():
            setattr(identifier, keyword, value)
    return identifier


def _final_status(responses: Sequence[tuple[Dataset, object]], service: str) -> int:
    status = responses[-1][0].get("Status") if responses else None
    if status is None or status in PENDING:
        raise TryLater(
            f"the PACS broke off a {service}, or took longer than timeout_seconds:"
            " check its log, and that this node may query and retrieve"
        )
    return int(status)


def _require_all(status: int, advice: str) -> None:
    if status != 0:
        raise Incomplete(f"the PACS did not send every image (0x{status:04X}): {advice}")


def _text(value: object) -> str:
    values = value if isinstance(value, list | MultiValue) else [value]
    return "\\".join(str(each or "") for each in values).strip()


def _tag(keyword: str) -> str:
    return f"{tag_for_keyword(keyword):08X}"


def _path(uids: Sequence[str]) -> str:
    """The instance that three UIDs name, or the list of what lies under fewer."""
    steps = zip(("studies", "series", "instances"), [*uids, ""], strict=False)
    return "/".join(f"{name}/{quote(uid, safe='')}" for name, uid in steps).rstrip("/")
