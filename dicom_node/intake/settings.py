"""The [dicom] section of the settings."""

import ipaddress
from typing import Self

from pydantic import Field, SecretStr, model_validator

from dicom_node.intake.limits import MAX_OBJECT_BYTES
from dicom_node.section import AeTitle, OwnPort, Section, Text
from dicom_node.tls import ServerTls

MEGABYTE = 2**20


class DicomSettings(Section):
    host: Text = "127.0.0.1"
    port: OwnPort = 11112
    ae_title: AeTitle = "RETINODE"
    allowed_callers: tuple[AeTitle, ...] = ()
    tls: ServerTls | None = None
    stow_token: SecretStr | None = Field(default=None, min_length=16)  # STOW-RS is off without one

    settle_seconds: float = Field(default=10, ge=0)
    incomplete_after_seconds: float = Field(default=300, ge=0)

    max_object_megabytes: float = Field(
        default=MAX_OBJECT_BYTES / MEGABYTE, gt=0, le=MAX_OBJECT_BYTES / MEGABYTE
    )
    min_free_megabytes: float = Field(default=500, ge=0)  # left for the database and the reports
    max_connections: int = Field(default=200, ge=1)
    idle_seconds: float = Field(default=900, gt=0)  # cameras hold associations between captures

    @model_validator(mode="after")
    def _strangers_are_kept_out(self) -> Self:
        if not self.allowed_callers and not _is_loopback(self.host):
            raise ValueError(
                f"host {self.host} is reachable from other machines:"
                " list the AE titles that may send in allowed_callers"
            )
        return self


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
