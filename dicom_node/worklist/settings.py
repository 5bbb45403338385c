"""The [web] section of the settings."""

from typing import Any, Self

from pydantic import Field, SecretStr, model_validator

from dicom_node.section import BaseUrl, OwnPort, Section, Text
from dicom_node.tls import ClientTls, ServerTls


class OidcSettings(Section):
    """Single sign-on. The provider must allow the redirect to `/login/oidc/callback`."""

    issuer: BaseUrl
    client_id: Text
    client_secret: SecretStr
    scope: str = "openid profile"
    roles_claim: Text = "roles"  # dots reach into nested claims: "realm_access.roles"
    reader_roles: tuple[Text, ...] = ("retinode-reader",)
    admin_roles: tuple[Text, ...] = ("retinode-admin",)
    other_hosts: tuple[Text, ...] = ()  # where the provider keeps its token endpoint or keys
    tls: ClientTls = ClientTls()


class WebSettings(Section):
    host: Text = "127.0.0.1"
    port: OwnPort = 8080
    tls: ServerTls | None = None
    trusted_proxies: tuple[Text, ...] = ("127.0.0.1", "::1")  # whose X-Forwarded-* are believed
    idle_minutes: float = Field(default=30, gt=0)
    login_hours: float = Field(default=12, gt=0)
    oidc: OidcSettings | None = None

    @model_validator(mode="after")
    def _trusts_only_named_proxies(self) -> Self:
        if "*" in self.trusted_proxies:
            raise ValueError("trusted_proxies: name the proxies' addresses or networks, not *")
        return self

    def uvicorn_options(self) -> dict[str, Any]:
        tls = self.tls
        return {
            "host": self.host,
            "port": self.port,
            "ssl_context_factory": tls and (lambda *_: tls.context()),
            "forwarded_allow_ips": list(self.trusted_proxies),
            "access_log": False,
            "server_header": False,
        }
