"""Jobs that nobody is running. DBOS itself resumes them only when their node starts again."""

import os
import secrets
import socket
import time
from collections.abc import Container
from datetime import timedelta

import sqlalchemy as sa
import structlog
from dbos import DBOS

from dicom_node.store.database import Store
from dicom_node.store.tables import Heartbeat

_DATABASE_TIME = sa.func.timezone("UTC", sa.func.now(), type_=sa.DateTime)  # the same for all nodes

log = structlog.get_logger()


class Watch:
    """`running` holds the IDs of the jobs that this process is at."""

    def __init__(self, store: Store, patience: float, running: Container[str]) -> None:
        self._store, self._patience, self._running = store, patience, running
        unique = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self.node = unique if store.shared else "local"
        self._in_touch_since = time.monotonic()
        self._unattended_since: dict[str, float] = {}

    def beat(self) -> None:
        if self._store.shared:
            try:
                with self._store.writing() as session:
                    session.merge(Heartbeat(node=self.node, at=_DATABASE_TIME))
            except sa.exc.DBAPIError:
                self._in_touch_since = time.monotonic()  # the others may not get through either
                raise

    def look(self) -> float:
        """Returns the seconds until the next look."""
        self.beat()
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        owners = {job.workflow_id: job.executor_id or "" for job in pending}
        self._release({job for job, owner in owners.items() if owner == self.node})
        if self._store.shared and time.monotonic() - self._in_touch_since > self._patience / 3:
            self._take_over(set(owners.values()))
        return self._patience / 6

    def _release(self, ours: set[str]) -> None:
        """A job whose end could not be recorded, on a full disk say, would block its study."""
        moment, known = time.monotonic(), self._unattended_since
        since = {job: known.get(job, moment) for job in ours if job not in self._running}
        self._unattended_since = since
        if stuck := [job for job in since if moment - since[job] > self._patience / 2]:
            log.warning("releasing jobs that ended unrecorded", jobs=len(stuck))
            DBOS.cancel_workflows(stuck)

    def _take_over(self, owners: set[str]) -> None:
        with self._store.writing() as session:
            silent = Heartbeat.at < _DATABASE_TIME - timedelta(seconds=self._patience)
            session.execute(sa.delete(Heartbeat).where(silent))
            alive = set(session.scalars(sa.select(Heartbeat.node)))
        if dead := sorted(owners - alive):
            log.warning("taking over the jobs of silent nodes", nodes=dead)
            DBOS.recover_workflows(dead)
