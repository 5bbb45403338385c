import pytest
from typer.testing import CliRunner

from dicom_node.cli import app

COMMANDS = ["demo", "serve", "analyze", "check", "train", "evaluate", "pull", "users"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_listed_and_has_help(command):
    assert f"  {command} " in CliRunner().invoke(app, ["--help"]).output
    assert f"Usage: retinode {command}" in CliRunner().invoke(app, [command, "-h"]).output


@pytest.mark.parametrize("command", ["analyze", "evaluate", "train"])
@pytest.mark.parametrize(("option", "choice"), [("--device", "cuda:N"), ("--engine", "hough")])
def test_an_unknown_device_or_engine_is_refused_with_the_choices(command, option, choice, tmp_path):
    result = CliRunner().invoke(app, [command, str(tmp_path), option, "gpu"])
    assert result.exit_code == 2
    assert choice in result.stderr
