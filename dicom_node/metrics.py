"""What the node counts, for Prometheus. No label ever holds a value from a DICOM object."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

CONNECTIONS = Gauge("retinode_dicom_connections", "Open DICOM connections")
ASSOCIATIONS = Counter("retinode_associations", "Association requests", ["outcome"])
OBJECTS = Counter("retinode_objects", "Objects sent to the node", ["outcome"])
PHOTOGRAPHS = Counter("retinode_photographs", "Photographs analysed", ["status"])
REPORTS = Counter("retinode_reports", "Report versions issued", ["result"])
DELIVERIES = Counter("retinode_deliveries", "Delivery attempts", ["destination", "outcome"])
STAGE_SECONDS = Histogram(
    "retinode_stage_seconds",
    "Time taken by each stage",
    ["stage"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60),
)


@dataclass(frozen=True, slots=True)
class Queue:
    depth: int
    oldest_seconds: float


Queues = Callable[[], Mapping[str, Queue]]


class QueueCollector(Collector):
    """Reads the queues from the tables at each scrape, so that a restart does not reset them."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues

    def collect(self) -> Iterator[GaugeMetricFamily]:
        depth = GaugeMetricFamily("retinode_queue_depth", "Items waiting", labels=["queue"])
        age = GaugeMetricFamily(
            "retinode_queue_oldest_seconds", "Age of the oldest item waiting", labels=["queue"]
        )
        for name, queue in self._queues().items():
            depth.add_metric([name], queue.depth)
            age.add_metric([name], queue.oldest_seconds)
        yield depth
        yield age
