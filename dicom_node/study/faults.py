"""A step that fails is never a result. It is shown, and tried again later."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from dicom_node import logs
from dicom_node.settings import Settings
from dicom_node.store.database import Store
from dicom_node.study.outbox import next_attempt
from dicom_node.worker import WorkerError

log = structlog.get_logger()


@contextmanager
def postponed_on_failure(
    store: Store, settings: Settings, study_id: int, *due_columns: str
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, WorkerError) else logs.describe(error)
        log.exception("a step failed and will be tried again", study=study_id, cause=cause)
        with store.changing(study_id) as (_, study):
            study.failures, study.fault = study.failures + 1, cause
            later = next_attempt(study.failures, settings.work.retry_max_seconds)
            for column in due_columns:
                if due := getattr(study, column):
                    setattr(study, column, max(due, later))
