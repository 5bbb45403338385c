"""`retinode pull` against Orthanc. No service runs here: the tables show what it would find."""

import fcntl
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from pydicom import uid

from dicom_node.intake.archives import Incomplete, open_archive
from dicom_node.intake.pull import BACKLOG_STUDIES, Pull, Search, service_is_busy, staging_in
from dicom_node.settings import load_settings
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import Study
from tests import cameras
from tests.peers.orthanc import Orthanc
from tests.peers.processes import free_port, wait_until

ODD_ID = "Ø*7,&x y"
MAY = ("--from", "2020-05-01", "--to", "2020-05-03")


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    """It answers at most four matches to a query, as hospital archives cap theirs."""
    folder = tmp_path_factory.mktemp("archive")
    pixels = cameras.retina_pixels()[::4, ::4]
    image = cameras.jpeg(pixels)

    def study(day, patient, **more):
        more = {"AccessionNumber": f"A-{patient}", "SpecificCharacterSet": "ISO_IR 192"} | more
        return cameras.study([image], [pixels], StudyDate=day, PatientID=patient, **more)

    may = [study(f"2020050{1 + n % 3}", f"P{n}") for n in range(6)]
    others = {
        "odd": study("20200601", ODD_ID),
        "alike": study("20200601", "Øx7y&x y"),
        "ct": study("20200501", "CT", Modality="CT", SOPClassUID=uid.CTImageStorage),
        "ours": study("20200701", "OURS", Manufacturer="Retinode"),
        "crowded": [each for n in range(5) for each in study("20200801", f"C{n}")],
    }
    with Orthanc(folder, LimitFindResults=4) as orthanc:
        for instances in (*may, *others.values()):
            orthanc.upload(*cameras.save(instances, folder / "files"))
        move_port = free_port()
        orthanc.add_modality("RETINODE_PULL", move_port)
        ways = {
            "C-GET": (orthanc.settings(), ()),
            "C-MOVE": (orthanc.settings(), ("--move-port", str(move_port))),
            "WADO": ({"name": "web", "url": orthanc.dicomweb_url}, ()),
        }
        yield SimpleNamespace(orthanc=orthanc, ways=ways, may=may, **others)


class Site:
    def __init__(self, folder, entry, options=()):
        self.config, self.options = folder / "retinode.toml", options
        lines = [f"data_dir = {json.dumps(str(folder / 'data'))}", "[[pacs]]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
        self.config.write_text("\n".join(lines))
        self.settings = load_settings(self.config)
        self.store = Store(self.settings)

    def command(self, *arguments):
        config = ("--config", self.config, *self.options)
        return [sys.executable, "-m", "dicom_node", "pull", *config, *arguments]

    def pull(self, *arguments, status=0):
        result = subprocess.run(
            self.command(*arguments), capture_output=True, text=True, timeout=120
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    @contextmanager
    def pulling(self, keep, **limits):
        dicom = self.settings.dicom.model_copy(update=limits)
        search = Search(None, None, "", "", frozenset({"OP"}))
        with (
            staging_in(self.settings.data_dir, dicom) as staging,
            open_archive(self.settings.pacs[0], dicom, staging.spool, None) as archive,
        ):
            yield Pull(archive, search, staging, self.store, keep, deliver=False)

    def kept(self, *conditions):
        with self.store.reading() as session:
            studies = session.scalars(sa.select(Study).where(*conditions))
            return {image.sop_uid for study in studies for image in study.images}

    def change(self, *statements):
        with self.store.writing() as session:
            for statement in statements:
                session.execute(statement)


def uids(*studies):
    return {instance.SOPInstanceUID for study in studies for instance in study}


@pytest.mark.parametrize("way", ["C-GET", "C-MOVE", "WADO"])
def test_a_range_of_dates_is_fetched_once_as_local_backfill(pacs, tmp_path, way):
    site = Site(tmp_path, *pacs.ways[way])
    assert "1 found, 1 fetched (2 images)" in site.pull("--accession", "A-P1")
    assert site.kept() == uids(pacs.may[1])
    assert "6 found, 5 fetched (10 images), 1 with nothing new, 0 failed" in site.pull(*MAY)
    assert site.kept(Study.local, Study.backfill) == uids(*pacs.may)
    assert not (tmp_path / "data/pull").exists()


@pytest.mark.parametrize("way", ["C-GET", "WADO"])
def test_a_patient_id_is_text_and_never_a_pattern(pacs, tmp_path, way):
    site = Site(tmp_path, *pacs.ways[way])
    site.pull("--patient", ODD_ID)
    assert site.kept() == uids(pacs.odd)


def test_asking_for_delivery_later_releases_what_was_kept_local(pacs, tmp_path):
    site = Site(tmp_path, *pacs.ways["C-GET"])
    site.pull("--patient", "P2")
    site.pull("--patient", "P2", "--deliver")
    assert site.kept(~Study.local, Study.backfill) == uids(pacs.may[2])


def test_a_dry_run_and_our_own_results_fetch_nothing(pacs, tmp_path):
    site = Site(tmp_path, *pacs.ways["C-GET"])
    assert "Studies: 6 found." in site.pull(*MAY, "--dry-run")
    assert "1 with nothing new" in site.pull("--patient", "OURS")
    assert site.kept() == set()


def test_a_day_that_the_pacs_cuts_short_is_a_failure(pacs, tmp_path):
    site = Site(tmp_path, *pacs.ways["C-GET"])
    output = site.pull("--from", "20200801", "--to", "20200801", status=1)
    assert "20200801: the PACS cut a query short" in output


def test_it_waits_while_the_service_has_a_live_study_to_analyse(pacs, tmp_path):
    site = Site(tmp_path, *pacs.ways["C-GET"])
    site.change(sa.insert(Study).values(uid="1.2", analyse_at=now()))
    screen = tmp_path / "screen"
    service = (tmp_path / "data/serve.lock").open("w")
    fcntl.flock(service, fcntl.LOCK_EX)
    with (
        service,
        screen.open("w") as output,
        subprocess.Popen(site.command(*MAY), stderr=output, env={"FORCE_COLOR": "1"}) as process,
    ):
        try:
            wait_until(lambda: b"Waiting for the service" in screen.read_bytes())
            assert site.kept() == set()
        finally:
            site.change(sa.update(Study).values(analyse_at=None))
    assert process.returncode == 0
    assert site.kept() == uids(*pacs.may)


def test_it_keeps_only_a_short_backlog_ahead_of_the_service(pacs, tmp_path):
    site = Site(tmp_path, *pacs.ways["C-GET"])
    for number in range(BACKLOG_STUDIES):
        assert not service_is_busy(site.store)
        site.change(sa.insert(Study).values(uid=str(number), analyse_at=now(), backfill=True))
    assert service_is_busy(site.store)


@pytest.mark.parametrize("way", ["C-GET", "WADO"])
def test_a_study_that_comes_only_in_part_is_not_handed_on(pacs, tmp_path, way):
    site, kept = Site(tmp_path, *pacs.ways[way]), []
    study = pacs.may[0][0].StudyInstanceUID
    with site.pulling(kept.append, max_object_megabytes=0.1) as pull:  # only the JPEG fits
        with pytest.raises(Incomplete):
            pull.fetch(study, pull.missing(study))
        assert "another pull is running" in site.pull(*MAY, status=1)
    assert kept == []


def test_ctrl_c_while_a_study_is_handed_on_waits_for_the_rest_of_it(pacs, tmp_path):
    site, kept = Site(tmp_path, *pacs.ways["C-GET"]), []

    def keep(path):
        signal.raise_signal(signal.SIGINT)
        kept.append(path)

    study = pacs.may[0][0].StudyInstanceUID
    with site.pulling(keep) as pull, pytest.raises(KeyboardInterrupt):
        pull.fetch(study, pull.missing(study))
    assert len(kept) == 2


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "say which studies"),
        (("--from", "2020-05-02", "--to", "2020-05-01"), 2, "after --to"),
        ((*MAY, "--pacs", "other"), 1, "choose one with --pacs: orthanc"),
        ((*MAY, "--move-port", "11112"), 1, "a port and AE title of its own"),
    ],
)
def test_a_mistake_gets_a_line_that_says_what_to_do(pacs, tmp_path, arguments, status, message):
    assert message in Site(tmp_path, *pacs.ways["C-GET"]).pull(*arguments, status=status)


def test_a_move_destination_that_the_pacs_lacks_is_named(pacs, tmp_path):
    site = Site(tmp_path, *pacs.ways["C-MOVE"])
    assert "UNKNOWN" in site.pull(*MAY, "--move-ae-title", "UNKNOWN", status=1)


def test_a_pacs_that_is_down_is_named(pacs, tmp_path):
    site = Site(tmp_path, pacs.orthanc.settings(port=free_port()))
    assert "refused the connection" in site.pull(*MAY, status=1)
