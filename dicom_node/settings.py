"""The settings: one TOML file, with the environment laid over it."""

import difflib
import json
import os
import tomllib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from dicom_node.delivery.settings import (
    DestinationSettings,
    FhirSettings,
    Hl7Settings,
    PacsSettings,
)
from dicom_node.intake.settings import DicomSettings
from dicom_node.section import AeTitle, Section, Text
from dicom_node.worklist.settings import WebSettings
from inference import engines
from inference.findings import DmeRisk, Grade
from inference.options import DEVICES, Options
from inference.rollup import Advice

PREFIX = "RETINODE_"
_DEFAULT_ADVICE = Advice()


class SettingsError(Exception):
    """One line for each fault, naming its key. It never repeats a value, which may be a secret."""


class Role(StrEnum):
    RECEIVE = "receive"  # listen for C-STORE
    ANALYSE = "analyse"  # run the model
    DELIVER = "deliver"  # issue reports and send them
    WEB = "web"  # serve the worklist


class InferenceSettings(Section):
    device: str = Field(default="auto", pattern=DEVICES)
    weights: Path | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)
    second_readers: tuple[Text, ...] = ()

    @field_validator("second_readers")
    @classmethod
    def _are_engines(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= set(engines.NAMES):
            raise ValueError(f"choose from {', '.join(engines.NAMES)}")
        return tuple(dict.fromkeys(names))

    @property
    def options(self) -> Options:
        return Options(self.device, self.weights, self.threshold, self.second_readers)


class AdviceSettings(Section):
    urgent_from_grade: Grade = _DEFAULT_ADVICE.urgent_from_grade
    urgent_from_dme_risk: DmeRisk = _DEFAULT_ADVICE.urgent_from_dme_risk
    urgent: Text = _DEFAULT_ADVICE.urgent
    routine: Text = _DEFAULT_ADVICE.routine
    incomplete: Text = _DEFAULT_ADVICE.incomplete
    no_refer: Text = _DEFAULT_ADVICE.no_refer
    not_analysed: Text = _DEFAULT_ADVICE.not_analysed

    @property
    def table(self) -> Advice:
        return Advice(**{key: getattr(self, key) for key in asdict(_DEFAULT_ADVICE)})


class Route(Section):
    """Studies to analyse. An empty list puts no condition."""

    callers: tuple[AeTitle, ...] = ()
    procedure_codes: tuple[Text, ...] = ()

    def matches(self, caller: str | None, codes: Collection[str]) -> bool:
        """A pulled study has no caller."""
        return (not self.callers or caller is None or caller in self.callers) and (
            not self.procedure_codes or any(code in codes for code in self.procedure_codes)
        )


class WorkSettings(Section):
    roles: frozenset[Role] = Field(default=frozenset(Role), min_length=1)
    studies_at_once: int = Field(default=3, ge=1, le=64)
    max_images_per_study: int = Field(default=200, ge=1)
    retry_max_seconds: float = Field(default=300, gt=0)
    takeover_seconds: float = Field(default=30, ge=2)


class Settings(Section):
    data_dir: Path = Field(default=Path("retinode-data"), validate_default=True)
    database_url: SecretStr | None = None
    time_zone: ZoneInfo | None = None  # of the cameras' clocks; by default this machine's
    institution: str = ""
    retention_days: float | None = Field(default=None, gt=0)

    dicom: DicomSettings = DicomSettings()
    web: WebSettings = WebSettings()
    inference: InferenceSettings = InferenceSettings()
    advice: AdviceSettings = AdviceSettings()
    work: WorkSettings = WorkSettings()
    routes: tuple[Route, ...] = ()
    pacs: tuple[PacsSettings, ...] = ()
    fhir: FhirSettings | None = None
    hl7: tuple[Hl7Settings, ...] = ()

    @property
    def destinations(self) -> list[DestinationSettings]:
        return [*self.pacs, *([self.fhir] if self.fhir else []), *self.hl7]

    @field_validator("data_dir", "retention_days", mode="before")
    @classmethod
    def _is_meant(cls, value: object) -> object:
        """Otherwise these would mean the current folder, and one day."""
        if value == "":
            raise ValueError("is empty; give a value, or leave it out")
        if isinstance(value, bool):
            raise ValueError("Input should be a valid number")
        return value

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("database_url")
    @classmethod
    def _is_postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("must begin with postgresql://; leave it out for SQLite")
        return url

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [destination.name for destination in self.destinations]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two destinations are named {min(repeated)!r}; rename one")
        if self.database_url is None and self.work.roles | {Role.WEB} != set(Role):
            raise ValueError("work.roles: sharing the work between nodes needs a database_url")
        return self


def load_settings(file: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    """With no `file`, the one that RETINODE_CONFIG names, if any."""
    name = file or environ.get(f"{PREFIX}CONFIG")
    values = _read(Path(name)) if name else {}
    for variable in sorted(each for each in environ if each.startswith(PREFIX)):
        _overlay(values, variable, environ[variable])
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        where = f"{name}: " if name else ""
        raise SettingsError("\n".join(where + _explain(each) for each in error.errors())) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file}: not valid TOML: {error}") from None


def _overlay(values: dict[str, Any], variable: str, text: str) -> None:
    """A name like none of ours is left alone: container platforms set some with this prefix."""
    keys = variable.removeprefix(PREFIX).lower().split("__")
    if len(keys) > 1 or keys[0] in Settings.model_fields:
        try:
            _put(values, keys, _parsed(text))
        except (LookupError, ValueError, TypeError):
            raise SettingsError(
                f"{variable} names no setting; entries of a list are counted from 0"
            ) from None
    elif near := difflib.get_close_matches(keys[0], Settings.model_fields, n=1, cutoff=0.85):
        raise SettingsError(f"{variable}: did you mean {PREFIX}{near[0].upper()}?")


def _parsed(text: str) -> object:
    """Lists and tables are given as JSON; the settings' own types convert everything else."""
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(text)
    return text


def _put(table: Any, keys: list[str], value: object) -> None:
    key: str | int = int(keys[0]) if isinstance(table, list) else keys[0]
    empty: object = [] if keys[1:] and keys[1].isdecimal() else {}
    if isinstance(table, dict):
        table.setdefault(key, empty)
    elif key == len(table):
        table.append(empty)
    if keys[1:]:
        _put(table[key], keys[1:], value)
    else:
        table[key] = value


def _explain(error: ErrorDetails) -> str:
    path = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    match error["type"]:
        case "extra_forbidden" if path[-1] in Settings.model_fields:
            problem = "unknown key; move it above the first [section]"
        case "extra_forbidden":
            near = difflib.get_close_matches(str(path[-1]).lower(), _keys_of(path[:-1]), n=1)
            problem = "unknown key" + "".join(f"; did you mean {each}?" for each in near)
        case "missing" if path[-1] == "release":
            problem = 'required: "immediately" or "after_review", for patients may see it'
        case "missing":
            problem = "required"
        case "tuple_type" | "frozen_set_type":
            problem = f"must be a list: [[{key}]]" if len(path) == 1 else 'must be a list: ["..."]'
        case "model_type":
            problem = f"must be one table: [{key}]"
        case _:
            problem = error["msg"].removeprefix("Value error, ")
    return f"{key}: {problem}" if key else problem


def _keys_of(path: tuple[str | int, ...]) -> list[str]:
    section: Any = Settings
    for part in path:
        if isinstance(part, str):
            annotation = section.model_fields[part].annotation
            section = next(iter(get_args(annotation)), annotation)
    return list(getattr(section, "model_fields", ()))
