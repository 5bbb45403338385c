import csv
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from dicom_node.cli import app
from inference.manifest import SHIPPED, read_manifest, verify
from inference.training import loop
from inference.training.calibration import fit_step
from inference.training.prepared import prepare, training_rows


@pytest.fixture
def site(fundus_data, tmp_path):
    """One photograph with masks, three graded ones and a test row whose file is no picture."""
    rows = {"samples": ["idrid_001.jpg", "idrid_138.jpg", "idrid_139.jpg"]}
    rows["idrid_lesions"] = ["images/IDRiD_01.jpg"]
    for name, files in rows.items():
        source, folder = fundus_data / name, tmp_path / "data" / name
        labels = list(csv.DictReader((source / "labels.csv").read_text().splitlines()))
        kept = [row | {"patient": "b"} for row in labels if row["file"] in files]
        for path in [*(source / file for file in files), *source.glob("masks/*/IDRiD_01.png")]:
            copy = folder / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        (folder / "secret.jpg").write_text("never to be opened")
        with (folder / "labels.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, labels[0])
            writer.writeheader()
            writer.writerows([*kept, {"file": "secret.jpg", "split": "test"}])
    return tmp_path / "data"


def test_only_training_rows_are_prepared(site, tmp_path):
    examples = prepare(site, tmp_path / "prepared")
    assert len(examples) == len(training_rows(site)) == 4
    assert [len(example.masked) for example in examples] == [5, 0, 0, 0]


@pytest.mark.parametrize("options", [[], ["--fine-tune"]], ids=["from ImageNet", "fine-tuning"])
def test_training_writes_a_folder_that_loads(site, tmp_path, options):
    out = tmp_path / "weights"
    command = ["train", str(site), "--out", str(out), "--share", "0.0005", "--device", "cpu"]
    result = CliRunner().invoke(app, command + options, catch_exceptions=False)
    assert result.exit_code == 0, result.output

    manifest = read_manifest(out)
    verify(manifest, out)
    assert manifest.data == {"idrid_lesions": 1, "samples": 3}
    assert manifest.sha256 != read_manifest(None).sha256
    trained, shipped = (load_file(each / "lesions.safetensors") for each in (out, SHIPPED))
    close = torch.allclose(trained["maps.weight"], shipped["maps.weight"], atol=0.01)
    assert close == bool(options)
    assert json.loads((out / "manifest.json").read_text())["command"].endswith("--share 0.0005")


def test_a_stopped_run_resumes_where_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    out, calls = tmp_path / "line.safetensors", []

    def run(stop_at):
        line = torch.nn.Linear(1, 1)

        def losses():
            calls.append(None)
            if len(calls) == stop_at:
                raise KeyboardInterrupt
            x = torch.tensor([[-1.0], [1.0]])
            return {"error": (line(x) - 2 * x).square().mean()}

        loop.fit(line, losses, loop.Schedule(100, 0.2, weight_decay=0), out)

    with pytest.raises(KeyboardInterrupt):
        run(stop_at=61)
    run(stop_at=None)
    assert len(calls) == 101
    assert load_file(out)["weight"].item() == pytest.approx(2, abs=0.1)


def test_more_disease_never_lowers_a_score():
    answers = np.arange(40.0) % 2
    noise = np.random.default_rng(0).normal(size=(40, 2))
    with_it, against_it, _ = fit_step(np.column_stack([answers, -answers]) + 0.2 * noise, answers)
    assert with_it > 0.5
    assert against_it == 0
