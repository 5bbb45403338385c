import pytest
from typer.testing import CliRunner

from dicom_node.cli import app

COMMANDS = ["demo", "serve", "analyze", "check", "train", "evaluate", "pull", "users"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_listed_and_has_help(command):
    assert f"  {command} " in CliRunner().invoke(app, ["--help"]).output
    assert f"Usage: retinode {command}" in CliRunner().invoke(app, [command, "-h"]).output
