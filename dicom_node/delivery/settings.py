"""The [[pacs]], [fhir] and [[hl7]] sections of the settings."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from pydantic import (
    Field,
    FilePath,
    SecretStr,
    model_validator,
)

from dicom_node.section import AeTitle, BaseUrl, Port, Section, Text, Url
from dicom_node.tls import ClientTls


class Release(StrEnum):
    IMMEDIATELY = "immediately"
    AFTER_REVIEW = "after_review"


class ObjectKind(StrEnum):
    """In the order of sending: the report comes last, after all that it refers to."""

    SEGMENTATION = "seg"
    OVERLAY = "overlay"
    PDF = "pdf"
    MEASUREMENT_REPORT = "sr"


class DestinationSettings(Section):
    name: Text
    release: Release
    callers: tuple[AeTitle, ...] = ()  # only studies from these; empty means from anyone
    timeout_seconds: float = Field(default=30, gt=0)
    tls: ClientTls | None = None

    def takes_studies_from(self, callers: Iterable[str]) -> bool:
        return not self.callers or not set(self.callers).isdisjoint(callers)

    def _check_tls_is_used(self, url: str) -> None:
        if self.tls and not url.startswith("https:"):
            raise ValueError("tls is set, so the URL must begin with https://")


class PacsSettings(DestinationSettings):
    """Reached by C-STORE at `host`, or by STOW-RS at `url`."""

    release: Release = Release.IMMEDIATELY
    objects: frozenset[ObjectKind] = Field(
        default=frozenset(ObjectKind) - {ObjectKind.PDF}, min_length=1
    )
    compress: bool = True  # off for a PACS that accepts what its viewer cannot show

    host: Text | None = None
    port: Port | None = None
    ae_title: AeTitle | None = None
    calling_ae_title: AeTitle | None = None  # default: the node's own

    url: BaseUrl | None = None
    token: SecretStr | None = None
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        address = (self.host, self.port, self.ae_title)
        if any(address) if self.url else not all(address):
            raise ValueError("give either host, port and ae_title, or a DICOMweb url")
        if self.url:
            self._check_tls_is_used(self.url)
        elif self.token or self.username:
            raise ValueError("token, username and password apply only to a DICOMweb url")
        if bool(self.username) != bool(self.password) or (self.token and self.username):
            raise ValueError("give either a token, or a username and a password")
        return self


class FhirSettings(DestinationSettings):
    name: Text = "fhir"
    base_url: BaseUrl
    patient_id_system: Text | None = None
    issuers: dict[str, Text] = Field(default_factory=dict)  # IssuerOfPatientID -> system
    accession_system: Text | None = None  # narrows the search for the order
    pdf: bool = True  # attach the PDF report

    token: SecretStr | None = None
    client_id: Text | None = None
    client_secret: SecretStr | None = None  # OAuth 2 client credentials
    private_key_file: FilePath | None = None  # SMART Backend Services
    key_id: Text | None = None
    token_url: Url | None = None  # default: the one that the server announces, if on its own host
    scope: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_tls_is_used(self.base_url)
        if not self.patient_id_system and not self.issuers:
            raise ValueError("set patient_id_system, the identifier system of the patient IDs")
        if sum(map(bool, (self.token, self.client_secret, self.private_key_file))) > 1:
            raise ValueError("give only one of token, client_secret and private_key_file")
        if bool(self.client_id) != bool(self.client_secret or self.private_key_file):
            raise ValueError("client_id goes with either client_secret or private_key_file")
        if self.token_url and self.base_url.startswith("https:") and self.token_url[:5] != "https":
            raise ValueError("token_url must begin with https://, as base_url does")
        return self


class Hl7Settings(DestinationSettings):
    host: Text
    port: Port
    sending_application: str = "RETINODE"  # MSH-3 to MSH-6
    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""
    assigning_authority: str = ""  # PID-3.4, when the photographs name no issuer
    pdf: bool = False  # embed the PDF report
