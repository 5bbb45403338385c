"""Delivery to a PACS by C-STORE."""

from collections.abc import Iterable

import structlog
from pydicom.uid import (
    UID,
    ComprehensiveSRStorage,
    EncapsulatedPDFStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
    SegmentationStorage,
)
from pynetdicom import _config, build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import STATUS_WARNING, code_to_category

from dicom_node.delivery.association import associate
from dicom_node.delivery.destination import DeliveryError, Parcel, Refused, TryLater
from dicom_node.delivery.objects import ALREADY_STORED, Outgoing, raise_any
from dicom_node.delivery.settings import ObjectKind, PacsSettings

PLAIN_SYNTAXES = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
SOP_CLASSES = {
    ObjectKind.SEGMENTATION: SegmentationStorage,
    ObjectKind.OVERLAY: SecondaryCaptureImageStorage,
    ObjectKind.PDF: EncapsulatedPDFStorage,
    ObjectKind.MEASUREMENT_REPORT: ComprehensiveSRStorage,
}

log = structlog.get_logger()

# Send a path's bytes as they are. Otherwise each SEG would be inflated and deflated again.
_config.STORE_SEND_CHUNKED_DATASET = True


class CStoreDestination:
    """One association a report: an idle one would poll, and take up one of the PACS's few slots."""

    def __init__(self, settings: PacsSettings, own_ae_title: str) -> None:
        self.settings = settings
        self._own_ae_title = own_ae_title

    def send(self, parcel: Parcel) -> None:
        objects = [Outgoing.read(path) for path in parcel.files_of(self.settings.objects)]
        if not objects:
            return
        contexts = _contexts((o.sop_class, s) for o in objects for s in (o.syntax, *PLAIN_SYNTAXES))
        with associate(self.settings, self._own_ae_title, contexts) as association:
            # A PACS that will not have the SEG must still get the report.
            outcomes = [self._store(association, each) for each in objects]
        raise_any([each for each in outcomes if each])

    def probe(self) -> str:
        classes = [SOP_CLASSES[kind] for kind in ObjectKind if kind in self.settings.objects]
        contexts = _contexts((each, s) for each in (Verification, *classes) for s in PLAIN_SYNTAXES)
        with associate(self.settings, self._own_ae_title, contexts) as association:
            raise_any([_not_accepted(each) for each in classes if not _syntaxes(association, each)])
            if (
                _syntaxes(association, Verification)
                and association.send_c_echo().get("Status") != 0
            ):
                raise TryLater("the PACS accepted the association, but failed C-ECHO: see its log")
        return f"{self.settings.ae_title} accepts {', '.join(each.name for each in classes)}"

    def close(self) -> None:
        """Nothing stays open."""

    def _store(self, association: Association, outgoing: Outgoing) -> DeliveryError | None:
        syntaxes = _syntaxes(association, outgoing.sop_class)
        if not self.settings.compress:
            syntaxes &= set(PLAIN_SYNTAXES)
        if outgoing.syntax not in syntaxes and syntaxes.isdisjoint(PLAIN_SYNTAXES):
            return _not_accepted(outgoing.sop_class)
        content = outgoing.path if outgoing.syntax in syntaxes else outgoing.uncompressed()
        broken = TryLater(f"the PACS aborted or fell silent during {outgoing.sop_class.name}")
        try:
            answer = association.send_c_store(content)
        except RuntimeError as error:  # the association ended since the last object
            raise broken from error
        if "Status" not in answer:
            association.abort()
            raise broken
        if code_to_category(answer.Status) == STATUS_WARNING:
            status = f"0x{answer.Status:04X}"
            log.warning("stored with a warning", destination=self.settings.name, status=status)
        elif answer.Status not in (0, ALREADY_STORED):
            return outgoing.failure(answer.Status, answer.get("ErrorComment") or "")
        return None


def _contexts(pairs: Iterable[tuple[UID, UID]]) -> list[PresentationContext]:
    """One for each syntax, so that the choice among those accepted is ours."""
    return [build_context(*pair) for pair in dict.fromkeys(pairs)]


def _syntaxes(association: Association, sop_class: UID) -> set[UID]:
    accepted = association.accepted_contexts
    return {each.transfer_syntax[0] for each in accepted if each.abstract_syntax == sop_class}


def _not_accepted(sop_class: UID) -> Refused:
    return Refused(
        f"the PACS does not accept {sop_class.name}: enable that SOP class there,"
        " or leave it out of this destination's `objects`"
    )
