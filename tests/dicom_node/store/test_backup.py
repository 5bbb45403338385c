import pytest

from dicom_node.intake.receive import Intake
from dicom_node.settings import Settings
from dicom_node.store.backup import BackupError, back_up
from dicom_node.store.database import Store
from tests import cameras


def receive_into(folder, instances):
    settings = Settings(data_dir=folder)
    store = Store(settings)
    intake = Intake(settings, store)
    for path in cameras.save(instances, intake.incoming):
        intake.receive(path, "CAMERA")
    waiting = intake.waiting()
    store.close()
    return waiting


def test_a_second_backup_copies_only_what_is_new(tmp_path):
    for _ in range(2):
        receive_into(tmp_path / "node", cameras.study())
        assert back_up(tmp_path / "node", tmp_path / "copy") == 2
    assert receive_into(tmp_path / "copy", []) == 4


def test_a_node_that_lost_its_data_does_not_overwrite_the_backup(tmp_path):
    receive_into(tmp_path / "node", cameras.study())
    back_up(tmp_path / "node", tmp_path / "copy")
    receive_into(tmp_path / "empty", [])
    with pytest.raises(BackupError, match="studies that this node lacks"):
        back_up(tmp_path / "empty", tmp_path / "copy")
    with pytest.raises(BackupError, match="other files"):
        back_up(tmp_path / "node", tmp_path)
    assert receive_into(tmp_path / "copy", []) == 2
