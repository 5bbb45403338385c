"""Reading and signing one study."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from sqlalchemy.orm import Session

from dicom_node.store.tables import Corrections, Study
from dicom_node.study import objects
from dicom_node.study.findings import findings_of, photos_of
from dicom_node.worklist.access import Reader, TheReviews, TheSettings, TheStore, record
from dicom_node.worklist.pictures import RowId
from dicom_node.worklist.study_page import Progress, StudyPage, study_page
from inference.findings import Eye, EyeReading, StudyFindings
from structured_reports import wording

LONGEST_COMMENT = 2000
LONGEST_FINDING = 200

router = APIRouter(prefix="/studies/{study_id}", tags=["Studies"])


class Seen(BaseModel):
    model_config = ConfigDict(extra="forbid")

    revision: int = Field(description="Of the study as it was seen. If it has changed: 409.")


class Review(Seen):
    """With only `revision`, the reader agrees with the model."""

    readings: dict[Eye, EyeReading] = Field({}, description="A null `dr_grade` is ungradable.")
    rejected: dict[int, tuple[NonNegativeInt, ...]] = Field(
        {}, description="For a photograph's id, indexes into its `lesions`."
    )
    other_finding: str | None = Field(None, max_length=LONGEST_FINDING)
    comment: str = Field("", max_length=LONGEST_COMMENT)

    @property
    def corrections(self) -> Corrections:
        finding = wording.one_line(self.other_finding) or None
        return Corrections(self.readings, self.rejected, finding, wording.printable(self.comment))


class Signed(BaseModel):
    version: int


@router.get("")
def study(
    study_id: RowId,
    store: TheStore,
    settings: TheSettings,
    caller: Reader,
    preload: Annotated[bool, Query(description="Audited as a preload, not a view.")] = False,
) -> StudyPage:
    with store.reading() as session:
        page = study_page(session, _existing(session, study_id), settings.advice.table)
    earlier = " ".join(str(each.id) for each in page.earlier)
    detail = f"revision {page.revision}" + (earlier and f", with the results of {earlier}")
    record(store, caller, "preload" if preload else "view", study_id, detail)
    return page


@router.get("/progress")
def progress(study_id: RowId, store: TheStore) -> Progress:
    """Whether the study has changed. It holds nothing about the patient."""
    with store.reading() as session:
        return Progress.of(_existing(session, study_id))


@router.post("/preview")
def preview(
    study_id: RowId, review: Review, store: TheStore, settings: TheSettings, caller: Reader
) -> StudyFindings:
    """What signing this review would report. It changes nothing."""
    with store.reading() as session:
        found = _existing(session, study_id)
        if found.revision != review.revision:
            raise HTTPException(409, "There is a newer version of this study.")
        findings = findings_of(found, settings.advice.table, review.corrections)
    record(store, caller, "preview", study_id)
    return findings


@router.post("/sign")
def sign(study_id: RowId, review: Review, reviews: TheReviews, caller: Reader) -> Signed:
    """Issue a signed version. The review replaces any earlier one whole."""
    seen, corrections = review.revision, review.corrections
    return Signed(version=reviews.sign(study_id, seen, caller.name, corrections, caller.full_name))


@router.get(
    "/report.pdf", response_class=Response, responses={200: {"content": {"application/pdf": {}}}}
)
def report(study_id: RowId, store: TheStore, settings: TheSettings, caller: Reader) -> Response:
    """The newest version."""
    with store.reading() as session:
        found = _existing(session, study_id)
        version = found.latest
        if version is None or found.hold:
            raise HTTPException(404, "This study has no report, or is held.")
        issued = objects.report_of(store, settings, version)
        images = [photo.image for photo in photos_of(version)]
    if version.files is None and not version.withdrawn:  # only just issued
        for source, image in zip(issued.sources, images, strict=True):
            objects.build_for_photograph(store, source, image)
    record(store, caller, "download PDF", study_id, f"version {version.number}")
    name = f"retinode-{study_id}-v{version.number}.pdf"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(objects.pdf_of(store, issued), headers=headers, media_type="application/pdf")


def _existing(session: Session, study_id: int) -> Study:
    if found := session.get(Study, study_id):
        return found
    raise HTTPException(404, "There is no such study.")
