"""Imports run one way: dicom_node -> structured_reports -> inference.findings."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DICOM = ("pydicom", "pynetdicom", "highdicom", "dicomweb_client")
OUTSIDE_WORLD = ("socket", "httpx", "requests", "urllib.request", "sqlalchemy", "dbos", "fastapi")
NETWORKS = ("torch", "torchvision", "timm", "ultralytics", "openvino", "onnxruntime")
TRAINING_COMMANDS = ("dicom_node.commands.train", "dicom_node.commands.evaluate")


def modules_of(package):
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in sorted((ROOT / package).rglob("*.py"))
    }


def imports_of(module, path):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)


def within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def offences(package, forbidden, allowed=(), exempt=()):
    return [
        f"{module} imports {name}"
        for module, path in modules_of(package).items()
        if not within(module, exempt)
        for name in imports_of(module, path)
        if within(name, forbidden) and not within(name, allowed)
    ]


def run(script):
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_the_check_sees_what_is_imported():
    assert offences("dicom_node", ["structured_reports"])


def test_inference_knows_nothing_of_dicom_databases_or_sockets():
    assert offences("inference", ["dicom_node", "structured_reports", *DICOM, *OUTSIDE_WORLD]) == []


def test_reports_know_only_the_findings():
    forbidden = ["dicom_node", "inference", "pynetdicom", *OUTSIDE_WORLD, *NETWORKS]
    assert offences("structured_reports", forbidden, allowed=["inference.findings"]) == []


@pytest.mark.parametrize("package", ["inference", "dicom_node"])
def test_only_its_own_commands_import_training(package):
    exempt = ["inference.training", *TRAINING_COMMANDS]
    assert offences(package, ["inference.training"], exempt=exempt) == []


def test_the_analyzer_imports_without_the_dicom_packages():
    blocked = f"import sys; sys.modules.update(dict.fromkeys({DICOM}))"
    assert "inference.analyzer" in run(f"{blocked}; import inference.analyzer; print(*sys.modules)")


def test_the_service_loads_neither_a_network_nor_training():
    loaded = run("import sys, dicom_node.cli, dicom_node.service; print(*sys.modules)")
    assert [name for name in loaded if within(name, [*NETWORKS, "inference.training"])] == []
