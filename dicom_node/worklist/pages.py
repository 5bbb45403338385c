"""The HTML pages. They hold no patient's data: their scripts fetch it from the API."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates

from dicom_node.worklist import studies
from dicom_node.worklist.access import Caller, Reader
from dicom_node.worklist.tables import UserRole
from inference.findings import DmeRisk, Grade, LesionKind
from structured_reports import overlay, wording

WORDS = {
    "grades": ["No DR", *(grade.name.capitalize() for grade in Grade if grade)],
    "risks": [wording.DME_RISKS[risk] for risk in DmeRisk],
    "results": wording.RESULTS,
    "lesions": [
        {
            "kind": kind,
            "label": kind.label,
            "short": kind.short,
            "colour": f"#{bytes(overlay.COLOURS[kind]).hex()}",
        }
        for kind in LesionKind
    ],
}
LIMITS = {"comment": studies.LONGEST_COMMENT, "other_finding": studies.LONGEST_FINDING}

templates = Jinja2Templates(Path(__file__).with_name("templates"))
router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/studies/{_study_id:int}")
def station(request: Request, caller: Reader) -> Response:
    return _page(request, "station.html", caller)


@router.get("/admin")
def administration(request: Request, caller: Reader) -> Response:
    if caller.role is not UserRole.ADMIN:
        return RedirectResponse("/", 303)
    return _page(request, "admin.html", caller)


def _page(request: Request, name: str, caller: Caller) -> Response:
    context = {"caller": caller, "words": WORDS, "limits": LIMITS}
    return templates.TemplateResponse(request, name, context)
