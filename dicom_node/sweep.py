"""The sweep: whatever the tables show to be due becomes a DBOS job, on any node that can do it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
import structlog
from dbos import DBOS, DBOSConfig, SetEnqueueOptions, WorkflowStatus

from dicom_node import workflow
from dicom_node.settings import Role, Settings
from dicom_node.store import files, retention
from dicom_node.store.columns import UtcTime, now
from dicom_node.store.database import Store, sqlite
from dicom_node.store.tables import Delivery, Study
from dicom_node.takeover import Watch

JOBS_FILE = "jobs.sqlite"
WINDOW = 32  # jobs in a queue at once. The rest of a backlog costs nothing but its rows.
BUSY_SECONDS, IDLE_SECONDS = 0.03, 0.5
TIDY_SECONDS, TIDY_JOBS = 60, 5000
DRAIN_SECONDS = 20
SENDERS = 2  # for each destination and node
ACTIVE = ["ENQUEUED", "PENDING"]
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]

log = structlog.get_logger()


@dataclass(frozen=True)
class Queue:
    name: str
    at_once: int  # on each node
    due: tuple[sa.Select[int, Any, bool], ...]  # study, time, and whether it yields to live work
    job: Callable[..., None]
    arguments: tuple[str, ...] = ()


class Sweep:
    def __init__(self, store: Store, settings: Settings, workflows: workflow.Workflows) -> None:
        self._store, self._settings = store, settings
        self._queues = _queues(settings, workflows)
        self._watch = Watch(store, settings.work.takeover_seconds, workflows.running)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[task], name=task.__name__, daemon=True)
            for task in (self._dispatch, self._watch.look, self._tidy)
        ]
        self._pause = BUSY_SECONDS

    @property
    def running(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        config: DBOSConfig = {
            "name": "retinode",
            "application_version": workflow.VERSION,
            "executor_id": self._watch.node,
            "log_level": "WARNING",
            "use_listen_notify": False,
        }
        if self._store.shared:
            config["system_database_url"] = self._store.engine.url.render_as_string(False)
        else:  # a job that a power cut loses is still due in our tables, so it needs no sync
            config["system_database_url"] = "sqlite://"
            config["system_database_engine"] = sqlite(self._store.folder / JOBS_FILE, "NORMAL")
        self._watch.beat()
        DBOS(config=config)
        DBOS.listen_queues([queue.name for queue in self._queues])
        DBOS.launch()
        for queue in self._queues:
            DBOS.register_queue(
                queue.name, worker_concurrency=queue.at_once, on_conflict="always_update"
            )
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Let running jobs finish. What is left is due as before, for whichever node runs next."""
        self._stopping.set()
        self._store.changed.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(DRAIN_SECONDS)
        DBOS.destroy(workflow_completion_timeout_sec=DRAIN_SECONDS)

    def _repeat(self, task: Callable[[], float]) -> None:
        while not self._stopping.is_set():
            try:
                seconds = task()
            except Exception:
                log.exception("the sweep failed and will try again", task=task.__name__)
                seconds = 2
            self._stopping.wait(seconds)

    def _dispatch(self) -> float:
        """A finished job frees its place a moment after it says so, hence the short pauses."""
        self._store.changed.clear()
        horizon = {"horizon": now() + timedelta(seconds=IDLE_SECONDS)}
        with self._store.engine.connect() as connection:
            work = [
                (queue, [row for due in queue.due for row in connection.execute(due, horizon)])
                for queue in self._queues
            ]
        moment = now()
        times = [(at - moment).total_seconds() for _, rows in work for _, at, _ in rows]
        busy = any(seconds <= 0 for seconds in times)
        if busy:
            jobs = DBOS.list_workflows(status=ACTIVE, load_input=False, load_output=False)
            for queue, rows in work:
                due = {study: yields for study, at, yields in rows if at <= moment}
                self._fill(queue, due, [job for job in jobs if job.queue_name == queue.name])

        pause = min([self._pause if busy else IDLE_SECONDS, *(each for each in times if each > 0)])
        woken = self._store.changed.wait(pause)
        self._pause = BUSY_SECONDS if woken else min(self._pause * 3, IDLE_SECONDS)
        return BUSY_SECONDS / 3

    def _fill(self, queue: Queue, due: dict[int, bool], jobs: list[WorkflowStatus]) -> None:
        """DBOS admits one job of a name at a time, whichever node asks."""
        names = {f"{workflow.VERSION}/{study}": study for study in due}
        for job in jobs:
            names.pop(job.deduplication_id or "", None)
        for name, study in names.items():
            with SetEnqueueOptions(
                deduplication_id=name, duplication_policy="return-existing", priority=1 + due[study]
            ):
                DBOS.enqueue_workflow(queue.name, queue.job, study, *queue.arguments)
        ours = sum(job.status == "PENDING" and job.executor_id == self._watch.node for job in jobs)
        if ours < queue.at_once and (names or any(job.status == "ENQUEUED" for job in jobs)):
            DBOS.wake_queue(queue.name)

    def _tidy(self) -> float:
        ended = DBOS.list_workflows(
            status=ENDED, limit=TIDY_JOBS, load_input=False, load_output=False
        )
        DBOS.delete_workflows([job.workflow_id for job in ended])
        days = self._settings.retention_days
        more = days is not None and retention.purge(self._store, days)
        return 0 if more or len(ended) == TIDY_JOBS else min(TIDY_SECONDS, (days or 1) * 86400)


def _queues(settings: Settings, workflows: workflow.Workflows) -> list[Queue]:
    horizon = sa.bindparam("horizon", type_=UtcTime)

    def studies(due: Any, *first: Any) -> sa.Select[int, Any, bool]:
        query = sa.select(Study.id, due, Study.backfill).where(due <= horizon)
        return query.order_by(*first, due).limit(WINDOW + 2 * settings.work.studies_at_once)

    queues = []
    if Role.ANALYSE in settings.work.roles:
        due = (studies(Study.analyse_at, Study.backfill),)
        queues.append(Queue("analysis", settings.work.studies_at_once, due, workflows.analyse))
    if Role.DELIVER in settings.work.roles:
        either = studies(Study.publish_at), studies(Study.settle_at)
        queues.append(Queue("reports", 2, either, workflows.report))
        for name in (destination.name for destination in settings.destinations):
            yields = Study.backfill | (Delivery.attempts > 0)
            query = (
                sa.select(Delivery.study_id, Delivery.due_at, yields)
                .join(Study)
                .where(Delivery.destination == name, Delivery.due_at <= horizon)
                .order_by(yields, Delivery.due_at)
                .limit(WINDOW)
            )
            queue = f"delivery-{files.digest(name)[:12]}"
            queues.append(Queue(queue, SENDERS, (query,), workflows.deliver, (name,)))
    return queues
