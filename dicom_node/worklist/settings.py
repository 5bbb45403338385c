"""The [web] section of the settings."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, FilePath, HttpUrl, SecretStr, model_validator


class OidcSettings(BaseModel):
    """Single sign-on. The provider must allow the redirect to `/login/oidc/callback`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    issuer: HttpUrl
    client_id: str
    client_secret: SecretStr
    ca_file: FilePath | None = None
    scopes: str = "openid profile"
    roles_claim: str = "roles"  # dots reach into nested claims: "realm_access.roles"
    reader_roles: tuple[str, ...] = ("retinode-reader",)
    admin_roles: tuple[str, ...] = ("retinode-admin",)


class WebSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8080, ge=0, le=65535)
    cert_file: FilePath | None = None
    key_file: FilePath | None = None
    trusted_proxies: tuple[str, ...] = ("127.0.0.1", "::1")  # whose X-Forwarded-* are believed
    idle_minutes: float = Field(30, gt=0)
    login_hours: float = Field(12, gt=0)
    oidc: OidcSettings | None = None

    @model_validator(mode="after")
    def _certificate_has_its_key(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("HTTPS needs both cert_file and key_file")
        return self

    def uvicorn_options(self) -> dict[str, Any]:
        return {
            "host": self.host,
            "port": self.port,
            "ssl_certfile": self.cert_file,
            "ssl_keyfile": self.key_file,
            "forwarded_allow_ips": list(self.trusted_proxies),
            "access_log": False,
            "server_header": False,
        }
