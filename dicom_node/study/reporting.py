"""From a settled study to a version whose objects are ready to send."""

import structlog

from dicom_node import metrics
from dicom_node.settings import Settings
from dicom_node.store.columns import now
from dicom_node.store.database import Store
from dicom_node.store.tables import Study
from dicom_node.study import objects, outbox, state
from dicom_node.study.findings import photos_of
from structured_reports.report import ReportStatus

log = structlog.get_logger()


def settle(store: Store, settings: Settings, study_id: int) -> None:
    """Receiving an image clears `settle_at` under the same lock, so none can be left out."""
    with store.changing(study_id) as (session, study):
        if study.settle_at and study.settle_at <= now():
            state.issue(session, study, settings, ReportStatus.PRELIMINARY)
            state.reassess(session, study, settings)


def publish(store: Store, settings: Settings, study_id: int) -> None:
    """Build the oldest version that has no objects yet; each names the one before it."""
    with metrics.STAGE_SECONDS.labels("report").time():
        with store.reading() as session:
            study = session.get_one(Study, study_id)
            version = next((each for each in study.versions if each.uid is None), None)
            if version is None:
                return
            report = objects.report_of(store, settings, version)
            images = [photo.image for photo in photos_of(version)]
            stays_here = not study.deliveries
        built = objects.build_for_report(store, settings, report, images)
        if stays_here:
            objects.write_fhir(store, report)

    with store.changing(study_id) as (_, study):
        version = study.versions[version.number - 1]
        version.uid, version.files = report.uid, built
        study.publish_at = None if all(each.uid for each in study.versions) else now()
        study.failures, study.fault = 0, None
        outbox.schedule(study)

    metrics.REPORTS.labels("withdrawn" if report.withdrawn else report.study.result.value).inc()
    log.info(
        "report issued",
        study=study_id,
        version=version.number,
        status=version.status.value,
        folder=str(store.results_folder(study.uid)),
    )
