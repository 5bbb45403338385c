from contextlib import closing

import pytest
from typer.testing import CliRunner

from dicom_node.cli import app
from dicom_node.settings import Settings
from dicom_node.store.database import Store
from dicom_node.worklist.accounts import AccountError, check_password
from dicom_node.worklist.credentials import holder_of_token


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("RETINODE_DATA_DIR", str(tmp_path))
    with closing(Store(Settings(data_dir=tmp_path))) as opened:
        yield opened


def users(*arguments, password="a long enough password"):
    return CliRunner().invoke(app, ["users", *arguments], input=f"{password}\r\n")


def test_an_account_is_added_listed_changed_and_removed(store):
    assert users("add", "Ada", "--role", "admin", "--full-name", "Ada Nwosu").exit_code == 0
    assert users("add", "rita").exit_code == 0
    assert users("list").stdout.splitlines() == ["ada   admin   Ada Nwosu", "rita  reader  rita"]
    token = users("token", "ada").stdout.strip()
    assert holder_of_token(store, token) == check_password(
        store, "ada", "a long enough password", ""
    )

    assert users("passwd", "ada", password="un cafe\u0301 très noir").exit_code == 0
    assert check_password(store, "ada", "un caf\u00e9 très noir", "").role == "admin"
    assert holder_of_token(store, token) is None
    with pytest.raises(AccountError):
        check_password(store, "ada", "a long enough password", "")

    assert users("remove", "ada").exit_code == 0
    assert users("list").stdout.split() == ["rita", "reader", "rita"]


def test_each_mistake_gets_one_line(store):
    users("add", "rita")
    for result, words in [
        (users("add", "RITA"), "already a user"),
        (users("add", "ravi", password="short"), "at least 12 characters"),
        (users("add", "sso:olu"), "no user name"),
        (users("passwd", "nobody"), "no user 'nobody'"),
        (users("remove", "nobody"), "no user 'nobody'"),
        (users("list", "--config", "absent.toml"), "absent.toml"),
    ]:
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
        assert words in result.stderr
