"""What every section of the settings shares: its strictness, and the kinds of value in it."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, StringConstraints


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def _plain_url(text: str) -> str:
    url = HttpUrl(text)
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("give the bare URL, with no user name, password, query or fragment")
    return str(url)


Url = Annotated[str, AfterValidator(_plain_url)]
BaseUrl = Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))]
Port = Annotated[int, Field(ge=1, le=65535)]
OwnPort = Annotated[int, Field(ge=0, le=65535)]  # 0 is any free one
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
AeTitle = Annotated[Text, StringConstraints(max_length=16, pattern=r"^[ -\[\]-~]+$")]
