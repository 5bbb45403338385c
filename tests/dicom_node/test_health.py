from fastapi import FastAPI
from fastapi.testclient import TestClient

from dicom_node import health
from dicom_node.metrics import Queue


def client(checks, queues=dict):
    app = FastAPI()
    app.include_router(health.router(checks, queues))
    return TestClient(app)


def database_down():
    raise ConnectionError("password=secret")


def test_a_node_whose_database_is_down_is_alive_and_counting_but_not_ready():
    web = client({"dicom": lambda: True, "database": database_down}, database_down)
    assert web.get("/healthz").status_code == 200
    assert "retinode_dicom_connections" in web.get("/metrics").text
    ready = web.get("/readyz")
    assert ready.status_code == 503
    assert ready.json() == {"status": "not ready", "checks": {"dicom": True, "database": False}}


def test_queues_are_read_at_each_scrape():
    queues = {}
    web = client({}, lambda: queues)
    assert "retinode_queue_depth{" not in web.get("/metrics").text
    queues["analysis"] = Queue(7, 12.5)
    text = web.get("/metrics").text
    assert 'retinode_queue_depth{queue="analysis"} 7.0' in text
    assert 'retinode_queue_oldest_seconds{queue="analysis"} 12.5' in text
