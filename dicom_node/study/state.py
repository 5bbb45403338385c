"""A study's state follows from its images and versions. Each function needs the study locked."""

from datetime import datetime, timedelta

import structlog
from sqlalchemy.orm import Session

from dicom_node.settings import Settings
from dicom_node.store import audit
from dicom_node.store.columns import now
from dicom_node.store.tables import Corrections, Priority, Study, StudyState, Version
from dicom_node.study import identity, outbox
from dicom_node.study.findings import (
    findings_of,
    grade_of,
    has_changed,
    is_worse,
    priority_of,
    standing_corrections,
)
from inference.findings import Eye, Status, StudyFindings
from structured_reports.report import ReportStatus

log = structlog.get_logger()


def reassess(session: Session, study: Study, settings: Settings) -> list[identity.Conflict]:
    """After any change: work out the hold, the worklist row and the work that is due."""
    conflicts = identity.conflicts(session, study)
    hold = conflicts[0].hold if conflicts else None
    if hold and hold is not study.hold:
        audit.record(session, audit.NODE, "hold", study.id, hold.text)
        log.warning("study held for a person", study=study.id, cause=hold.text)
    study.hold = hold
    study.revision += 1
    if study.included:
        identity.name_study_after(study, study.included[0])

    findings = findings_of(study, settings.advice.table, standing_corrections(study))
    changed = has_changed(study, findings)
    study.state = _state(study, changed)
    _summarise(study, findings, findings_of(study, settings.advice.table, Corrections()))

    study.analyse_at = (study.analyse_at or now()) if study.waiting else None
    to_report = changed and not study.waiting and study.state in (None, StudyState.UNSIGNED)
    study.settle_at = _settling_time(study, findings, settings) if to_report else None
    if not (study.analyse_at or study.publish_at):
        study.failures, study.fault = 0, None
    outbox.schedule(study)
    return conflicts


def issue(
    session: Session,
    study: Study,
    settings: Settings,
    status: ReportStatus,
    clinician: str | None = None,
    corrections: Corrections | None = None,
) -> Version:
    """Add the next version and address it. A withdrawal repeats the version that it withdraws."""
    corrections, latest = corrections or Corrections(), study.latest
    version = Version(
        number=len(study.versions) + 1,
        status=status,
        issued_at=now(),
        clinician=clinician,
        corrections=corrections,
        institution=settings.institution,
    )
    if latest and status is ReportStatus.WITHDRAWN:
        version.photo_ids = latest.photo_ids
        version.findings, version.model_findings = latest.findings, latest.model_findings
    else:
        photos = sorted(study.photos, key=lambda photo: photo.status is Status.SKIPPED)
        version.photo_ids = tuple(photo.id for photo in photos)
        version.findings = findings_of(study, settings.advice.table, corrections)
        version.model_findings = findings_of(study, settings.advice.table, Corrections())
    study.versions.append(version)
    study.signed_by = clinician if version.signed else None
    study.signed_at = version.issued_at if version.signed else None
    study.publish_at = now()
    outbox.address(version, settings.destinations)
    detail = f"version {version.number}, {status}"
    audit.record(session, clinician or audit.NODE, "issue", study.id, detail)
    return version


def _state(study: Study, changed: bool) -> StudyState | None:
    latest = study.latest
    if study.hold:
        return StudyState.HELD
    if latest is None and study.state is None:
        return None
    if latest is None or latest.withdrawn:
        return StudyState.UNSIGNED if changed else StudyState.WITHDRAWN
    if latest.signed:
        return StudyState.REOPENED if changed else StudyState.SIGNED
    return StudyState.UNSIGNED


def _summarise(study: Study, findings: StudyFindings, models: StudyFindings) -> None:
    """A held study shows no result: it might be another patient's."""
    shown = study.state not in (StudyState.HELD, StudyState.WITHDRAWN)
    right, left = (findings.eyes[eye] if shown else None for eye in (Eye.RIGHT, Eye.LEFT))
    study.result, study.urgency = (findings.result, findings.urgency) if shown else (None, None)
    study.right_grade = right.dr_grade if right else None
    study.right_dme_risk = right.dme_risk if right else None
    study.left_grade = left.dr_grade if left else None
    study.left_dme_risk = left.dme_risk if left else None
    study.model_result = models.result
    study.model_right_grade = grade_of(models, Eye.RIGHT)
    study.model_left_grade = grade_of(models, Eye.LEFT)
    study.priority = priority_of(findings) if study.photos else Priority.OTHER
    if study.state is StudyState.REOPENED and is_worse(findings, study.versions[-1].findings):
        study.priority = Priority.WORSE_SINCE_SIGNING


def _settling_time(study: Study, findings: StudyFindings, settings: Settings) -> datetime:
    """Many cameras send after each capture, and a PACS keeps a premature report for good."""
    both_gradable = all(grade_of(findings, eye) is not None for eye in Eye)
    dicom = settings.dicom
    quiet = dicom.settle_seconds if both_gradable else dicom.incomplete_after_seconds
    return max(image.received_at for image in study.images) + timedelta(seconds=quiet)
