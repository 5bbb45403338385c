"""A study's life.

    receive -> keep -> ANALYSE each photograph at once
            -> study settles               -> REPORT version n   -> DELIVER to each destination
            -> clinician signs or corrects -> REPORT version n+1 -> DELIVER

Every arrow is a time in our own tables: a step ends by writing when the next one is due, in the
transaction that records its result. The sweep hands what is due to DBOS, one job at a time for
each study and queue. Any step may run twice.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dbos import DBOS

from dicom_node.settings import Settings
from dicom_node.store.database import Store
from dicom_node.study import photographs, reporting
from dicom_node.study.faults import postponed_on_failure
from dicom_node.study.photographs import Model
from dicom_node.study.sending import Sender

VERSION = "1"
"""Change it with the sequence of steps. The sweep starts an older version's work afresh."""


@dataclass(frozen=True)
class Workflows:
    analyse: Callable[[int], None]
    report: Callable[[int], None]
    deliver: Callable[[int, str], None]
    running: set[str]


def define(
    store: Store, settings: Settings, model: Model | None, senders: Mapping[str, Sender]
) -> Workflows:
    running: set[str] = set()

    @contextmanager
    def job() -> Iterator[None]:
        running.add(name := str(DBOS.workflow_id))
        try:
            yield
            store.changed.set()
        finally:
            running.discard(name)

    @DBOS.workflow(name="analyse")
    def analyse(study: int) -> None:
        with job(), postponed_on_failure(store, settings, study, "analyse_at"):
            DBOS.run_step(None, photographs.analyse, store, settings, model, study)

    @DBOS.workflow(name="report")
    def report(study: int) -> None:
        with job(), postponed_on_failure(store, settings, study, "settle_at", "publish_at"):
            DBOS.run_step(None, reporting.settle, store, settings, study)
            DBOS.run_step(None, reporting.publish, store, settings, study)

    @DBOS.workflow(name="deliver")
    def deliver(study: int, destination: str) -> None:
        with job():
            DBOS.run_step(None, senders[destination].send, study)

    return Workflows(analyse, report, deliver, running)
