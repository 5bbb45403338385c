"""/healthz, /readyz and /metrics. They need no login, so they say nothing of any patient."""

from collections.abc import Callable, Mapping

import structlog
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from dicom_node.metrics import QueueCollector, Queues

log = structlog.get_logger()


def router(checks: Mapping[str, Callable[[], bool]], queues: Queues) -> APIRouter:
    routes = APIRouter(tags=["operations"])

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process answers. A database outage is no reason to restart it."""
        return {"status": "ok"}

    @routes.get("/readyz")
    def ready() -> JSONResponse:
        """200 when every part of this node can work, else 503 naming the parts that cannot."""
        passed = {name: _passes(name, check) for name, check in checks.items()}
        all_passed = all(passed.values())
        body = {"status": "ok" if all_passed else "not ready", "checks": passed}
        return JSONResponse(body, 200 if all_passed else 503)

    @routes.get("/metrics")
    def metrics() -> Response:
        """Prometheus text format. The queues are left out while the database is down."""
        text = generate_latest()
        try:
            text += generate_latest(QueueCollector(queues))
        except Exception:
            log.exception("queues could not be read")
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


def _passes(name: str, check: Callable[[], bool]) -> bool:
    try:
        return bool(check())
    except Exception:
        log.exception("readiness check failed", check=name)
        return False
