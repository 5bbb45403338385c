"""From the settings to the destinations that they describe."""

from collections.abc import Iterable

from dicom_node.delivery.cstore import CStoreDestination
from dicom_node.delivery.destination import Destination
from dicom_node.delivery.fhir import FhirDestination
from dicom_node.delivery.mllp import MllpDestination
from dicom_node.delivery.settings import FhirSettings, Hl7Settings, PacsSettings
from dicom_node.delivery.stow import StowDestination


def open_destinations(
    pacs: Iterable[PacsSettings],
    fhir: FhirSettings | None,
    hl7: Iterable[Hl7Settings],
    own_ae_title: str,
) -> dict[str, Destination]:
    """By name. Nothing connects until it is used."""
    destinations: list[Destination] = [
        *(StowDestination(p) if p.url else CStoreDestination(p, own_ae_title) for p in pacs),
        *([FhirDestination(fhir)] if fhir else []),
        *(MllpDestination(each) for each in hl7),
    ]
    return {each.settings.name: each for each in destinations}
