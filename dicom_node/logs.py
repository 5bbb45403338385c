"""Structured logs on standard error that cannot carry a patient's name or ID.

Libraries quote header values, URLs and SQL parameters in their messages, warnings and exceptions.
No list of such places could be complete, so only text that is written in source code gets
through: of a library's message its template, of a warning its category, of an exception its type
and stack.
"""

import inspect
import logging
import os
import ssl
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog
from structlog.typing import EventDict, WrappedLogger

OUR_PACKAGES = frozenset({"dicom_node", "structured_reports", "inference"})
WITHHELD = "(text withheld: it may name a patient)"
# These would otherwise print by themselves, in formats of their own.
SELF_PRINTING_LOGGERS = ("dbos", "uvicorn")

log = structlog.get_logger()


def configure(level: int = logging.INFO) -> None:
    """Call first in every process. Lines are JSON, or aligned text on a terminal."""
    renderer = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _without_exception_text,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(),
    )
    logging.setLogRecordFactory(_ScrubbedRecord)
    handler = _ToStructlog(logging.WARNING)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in SELF_PRINTING_LOGGERS:
        library = logging.getLogger(name)
        library.handlers, library.propagate = [handler], False
    warnings.showwarning = _show_warning
    sys.excepthook = lambda _kind, error, _stack: log.critical("crashed", exc_info=error)
    threading.excepthook = lambda crash: log.error("thread crashed", exc_info=crash.exc_value)
    sys.unraisablehook = lambda crash: log.warning("clean-up failed", exc_info=crash.exc_value)


def describe(error: BaseException) -> str:
    """An exception's type, with the system's own words for it where it has any."""
    kind = type(error).__name__
    if isinstance(error, ImportError):
        return f"{kind}: {error}"
    if isinstance(error, ssl.SSLError):
        return f"{kind}: {getattr(error, 'reason', None) or 'TLS failed'}"
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno > 0:
        return f"{kind}: {os.strerror(error.errno)}"
    return kind


class _StandardError:
    """A line that cannot be written is dropped: a full disk must not stop whoever logs it."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = critical = write


class _ScrubbedRecord(logging.LogRecord):
    """Scrubbed as it is made, so that handlers which libraries add see no more than ours."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.error = self.exc_info[1] if self.exc_info else None
        self.exc_info = None
        if str(self.name).partition(".")[0] not in OUR_PACKAGES:
            self.msg, self.args = self.msg if _is_literal(self.msg) else WITHHELD, ()


def _is_literal(message: object) -> bool:
    """Whether this very string is a constant in one of the functions now running."""
    frame = inspect.currentframe()
    while frame:
        if any(constant is message for constant in frame.f_code.co_consts):
            return True
        frame = frame.f_back
    return False


class _ToStructlog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.log(
            min(record.levelno // 10 * 10, logging.CRITICAL),
            record.getMessage(),
            logger=record.name,
            source=_place(record.pathname, record.lineno),
            exc_info=getattr(record, "error", None),
        )


def _show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: object = None,
) -> None:
    log.warning(WITHHELD, warning=category.__name__, source=_place(filename, lineno))


def _without_exception_text(_logger: WrappedLogger, _level: str, event: EventDict) -> EventDict:
    info = event.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    if isinstance(error, BaseException):
        event["error"] = " <- ".join(describe(each) for each in _causes(error))
        event["stack"] = [
            f"{_place(frame.f_code.co_filename, line)} {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
    return {
        key: describe(value) if isinstance(value, BaseException) else value
        for key, value in event.items()
    }


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _place(filename: str, line: int) -> str:
    return f"{'/'.join(Path(filename).parts[-2:])}:{line}"
