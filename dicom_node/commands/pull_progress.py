"""A pull from start to end, as its operator sees it."""

import logging
import time
from collections import Counter
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from dicom_node import logs
from dicom_node.commands.console import fail, visible
from dicom_node.delivery.destination import DeliveryError
from dicom_node.delivery.settings import PacsSettings
from dicom_node.intake.archives import Incomplete, MoveTo, open_archive
from dicom_node.intake.pull import Pull, Search, service_is_busy, service_is_running, staging_in
from dicom_node.intake.receive import Intake
from dicom_node.settings import Settings, SettingsError
from dicom_node.store.database import Store

WAIT_SECONDS = 0.25


def run(
    settings: Settings,
    pacs: PacsSettings,
    search: Search,
    move: MoveTo | None,
    deliver: bool,
    dry_run: bool,
) -> bool:
    """Whether nothing failed."""
    logs.configure(logging.CRITICAL)
    tally: Counter[str] = Counter()
    bars = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)
    )
    try:
        store = Store(settings)
        receive, caller = Intake(settings, store).receive, pacs.ae_title or pacs.name
        keep = partial(receive, caller=caller, backfill=True, deliver=deliver)
        with (
            staging_in(settings.data_dir, settings.dicom) as staging,
            open_archive(pacs, settings.dicom, staging.spool, move) as archive,
            bars,
        ):
            pull = Pull(archive, search, staging, store, keep, deliver)
            studies = _search(pull, bars, tally)
            if not dry_run:
                _fetch(pull, studies, settings, bars, tally)
    except SettingsError as error:
        fail(str(error))
    except DeliveryError as error:
        fail(f"{pacs.name}: {error}\nStudies fetched: {tally['fetched']}. Run it again to resume.")
    except OSError as error:
        fail(f"{settings.data_dir}: {error.strerror}. Run it again to resume.")

    if dry_run:
        print(f"Studies: {len(studies)} found.")
    else:
        print(
            f"Studies: {len(studies)} found, {tally['fetched']} fetched ({tally['images']} images),"
            f" {tally['skipped']} with nothing new, {tally['failed']} failed."
        )
    if tally["fetched"]:
        print("Results go to every destination." if deliver else "Results stay in the worklist.")
        if not service_is_running(store, settings.work.takeover_seconds):
            print("They are graded once `retinode serve` runs on this data folder.")
    return not tally["failed"] and not tally["cut short"]


def _search(pull: Pull, bars: Progress, tally: Counter[str]) -> list[str]:
    studies: dict[str, None] = {}
    for query in bars.track(pull.search.queries(), description="Searching"):
        try:
            studies |= dict.fromkeys(pull.studies(query))
        except Incomplete as error:
            tally["cut short"] += 1
            _say(bars, f"{query['StudyDate'] or 'search'}: {error}")
    return list(studies)


def _fetch(
    pull: Pull, studies: list[str], settings: Settings, bars: Progress, tally: Counter[str]
) -> None:
    bar = bars.add_task("Fetching", total=len(studies))
    silence = settings.work.takeover_seconds
    for study in studies:
        while service_is_busy(pull.store) and service_is_running(pull.store, silence):
            bars.update(bar, description="Waiting for the service")
            time.sleep(WAIT_SECONDS)
        bars.update(bar, description="Fetching")
        try:
            missing = pull.missing(study)
            images = pull.fetch(study, missing) if missing else 0
            tally.update({"fetched" if images else "skipped": 1, "images": images})
        except Incomplete as error:
            tally["failed"] += 1
            _say(bars, f"study {study}: {error}")
        bars.advance(bar)


def _say(bars: Progress, line: str) -> None:
    bars.console.out(visible(line), highlight=False)
