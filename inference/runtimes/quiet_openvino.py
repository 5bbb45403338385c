"""OpenVINO, without the usage reports that it would send to its makers."""

import sys

# With this entry the import of its telemetry package fails, and it uses its own silent stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

__all__ = ["openvino"]
