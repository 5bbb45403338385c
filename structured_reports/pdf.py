"""A study's report as one page, and that page as an Encapsulated PDF.

MuPDF lays it out. It shapes complex scripts and carries a font for each, so nothing is fetched
and the page does not depend on the machine's fonts.
"""

import io
import re
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import cache
from html import escape

import cv2
import numpy as np
import pymupdf
import simplejpeg
from pydicom import Dataset, uid

from inference.findings import Eye, LesionKind, Urgency
from structured_reports import codes, composite, observations, overlay, wording
from structured_reports.codes import Code
from structured_reports.observations import Quantity, Value
from structured_reports.overlay import Picture
from structured_reports.report import Report, Source, pdf_uid

SERIES_NUMBER = 9100
PRINTED_CHARACTERS = 2000
"""Of any one text. The page shrinks to hold that much; the SR and FHIR have the rest."""

_PRINTED_LINES = 12  # later lines run on
_ACCENTED = re.compile(r".[\u0300-\u036f\u3099\u309a]+|[\u1100-\u11ff]+")
_PAGE = pymupdf.paper_rect("a4")
_MARGIN = 36
_PICTURE = 720, 620  # pixels; printed at about 200 an inch
_WIDEST_PICTURE = 310  # points
_MUPDF = threading.Lock()  # it is not thread-safe
_STYLE = """
body { margin: 0; font-family: sans-serif; font-size: 9.5pt; line-height: 1.3; color: #1c2128;
       overflow-wrap: break-word }
table { width: 100%; border-collapse: collapse }
td { padding: 0; vertical-align: top }
td p { vertical-align: baseline }
p { margin: 0 }
h1 { margin: 0; font-size: 17pt }
h2 { margin: 0 0 3pt; font-size: 11pt }
.label, .small { font-size: 8pt; font-weight: normal; color: #57606a }
.right { text-align: right }
.who { margin-top: 7pt; padding-top: 7pt; border-top: 1pt solid #1c2128 }
.facts td { padding: 5pt 8pt 0 0 }
.result { margin: 11pt 0; padding: 8pt 11pt; border-left: 5pt solid }
.result h1 { font-size: 14pt; margin-bottom: 2pt }
.result .advice { font-size: 11pt }
.urgent, .withdrawn { border-color: #b3161f; background-color: #fdecec }
.refer { border-color: #c2620a; background-color: #fff2e0 }
.incomplete, .not_analysed { border-color: #57606a; background-color: #eef0f3 }
.no_refer { border-color: #17734b; background-color: #e8f6ee }
.findings { margin-top: 8pt }
.findings td { padding: 2.5pt 8pt 2.5pt 0; border-bottom: 0.5pt solid #d0d7de }
.findings .head td { border-bottom: 1pt solid #1c2128; font-weight: bold }
.muted { color: #57606a }
.notes { margin-top: 7pt }
.signature { margin: 10pt 0 3pt; padding-top: 6pt; border-top: 1pt solid #1c2128 }
"""


def build_pdf(report: Report, overlays: Iterable[Dataset] = ()) -> bytes:
    """Shows each eye's worst photograph, taken from its overlay."""
    by_uid = {each.SOPInstanceUID: each for each in overlays}
    shown = {} if report.withdrawn else {eye: _worst(report, eye) for eye in Eye}
    pictures = {
        f"{eye}.jpg": _picture(by_uid.get(source and source.overlay_uid), _instead(report, eye))
        for eye, source in shown.items()
    }
    with _MUPDF:
        files = pymupdf.Archive()
        for name, jpeg in (pictures | _symbols()).items():
            files.add(jpeg, name)
        with pymupdf.open(stream=_typeset(_page(report), files)) as document:
            title = f"{wording.TITLE}, version {report.version}, {report.status}"
            document.set_metadata({"title": title, "creator": wording.PRODUCT})
            document.subset_fonts()
            pdf: bytes = document.tobytes(garbage=2, deflate=True, no_new_id=True)
    return pdf


def encapsulate_pdf(report: Report, pdf: bytes) -> Dataset:
    sources = [composite.instance_reference(uid.ComprehensiveSRStorage, report.uid)]
    attributes = {
        "SOPClassUID": uid.EncapsulatedPDFStorage,
        "SOPInstanceUID": pdf_uid(report.uid),
        "Modality": "DOC",
        "SeriesNumber": SERIES_NUMBER,
        "InstanceNumber": report.version,
        "SeriesDescription": composite.describe_report("PDF", report),
        "ConversionType": "WSD",
        "AcquisitionDateTime": "",
        "BurnedInAnnotation": "YES",
        "SourceInstanceSequence": sources,
        "DocumentTitle": wording.TITLE,
        "ConceptNameCodeSequence": codes.REPORT,
        "VerificationFlag": "VERIFIED" if report.signed else "UNVERIFIED",
        "MIMETypeOfEncapsulatedDocument": "application/pdf",
        "EncapsulatedDocument": pdf,
        "EncapsulatedDocumentLength": len(pdf),
    }
    if report.predecessor:
        attributes["PredecessorDocumentsSequence"] = composite.predecessor(
            report, uid.EncapsulatedPDFStorage, pdf_uid(report.predecessor)
        )
    created = report.on_site(report.issued)
    return composite.new_object(report.header, report.algorithm, created, attributes)


def _typeset(html: str, files: pymupdf.Archive) -> bytes:
    """Lays the page out on an ever larger sheet until it fits, then shrinks that to A4."""
    html = _with_glyphs(html)
    area = pymupdf.Rect(_MARGIN, _MARGIN, _PAGE.width - _MARGIN, _PAGE.height - _MARGIN)
    growth = 1.0
    while True:
        half = min(area.width * growth / 2 - 3, _WIDEST_PICTURE)
        story = pymupdf.Story(html, f"{_STYLE}.eye {{ width: {half:.1f}pt }}", archive=files)
        if not story.place(area * growth)[0]:
            break
        growth *= 1.08
    output = io.BytesIO()
    writer = pymupdf.DocumentWriter(output)
    story.draw(writer.begin_page(_PAGE), pymupdf.Matrix(1 / growth, 1 / growth))
    writer.end_page()
    writer.close()
    return output.getvalue()


def _with_glyphs(html: str) -> str:
    """A character that no font has would vanish from a name unnoticed, so it prints as its code."""
    font = pymupdf.Font("helv")
    letters = (ord(each) for each in set(html) if each.isalnum() and not each.isascii())
    missing = (code for code in letters if not font.has_glyph(code, fallback=True))
    return html.translate({code: f"[U+{code:04X}]" for code in missing})


def _page(report: Report) -> str:
    body = [_banner("withdrawn", "Withdrawn", wording.WITHDRAWN)]
    if not report.withdrawn:
        study = report.study
        style = "urgent" if study.urgency is Urgency.URGENT else study.result.value
        headline = wording.headline(study)
        body = [
            _banner(style, headline, study.advice, wording.sentence(study.reason)),
            _photographs(report),
            _findings(report),
        ]
    notes = [] if report.withdrawn else wording.cautions(report)
    return f"""
        {_heading(report)}{"".join(body)}
        <div class="notes">{"".join(f"<p>{_text(note)}</p>" for note in notes)}</div>
        {_comment(report)}
        <p class="signature"><b>{_text(wording.signature(report))}</b></p>
        <p class="small">{_text(wording.provenance(report.algorithm))}</p>
        <p class="small">Study {_text(report.header.StudyInstanceUID)}</p>"""


def _comment(report: Report) -> str:
    label, _, text = wording.comment(report).partition(": ")
    return text and f'<p class="label notes">{label}</p><p dir="auto">{_text(text)}</p>'


def _heading(report: Report) -> str:
    header = report.header
    issuer = header.get("IssuerOfPatientID")
    patient_id = f"{header.get('PatientID') or ''}{f' ({issuer})' if issuer else ''}"
    born = str(header.get("PatientBirthDate") or "")
    names = wording.person_name(header.get("PatientName"))
    facts = [
        ("Patient ID", patient_id, 150),
        ("Born", born and f"{born[:4]}-{born[4:6]}-{born[6:]}", 65),
        ("Sex", header.get("PatientSex"), 26),
        ("Photographed", _day(report.photographed), 100),
        ("Accession number", header.get("AccessionNumber"), 140),
    ]
    cells = "".join(
        f'<td style="width: {width}pt"><p class="label">{label}</p>{_text(value) or "&ndash;"}</td>'
        for label, value, width in facts
    )
    issued = wording.timestamp(report.on_site(report.issued))
    institution = report.institution or header.get("InstitutionName")
    return f"""
        <table><tr>
          <td style="width: 340pt"><h1>{wording.TITLE}</h1>
            <p class="muted">{_text(institution)}</p></td>
          <td class="right"><b>{report.status.upper()}</b>
            <p class="small">Version {report.version}, issued {issued}</p></td>
        </tr></table>
        <div class="who"><p class="label">Patient</p>
          <p style="font-size: 13pt">{_text(names) or "Name not given"}</p></div>
        <table class="facts"><tr>{cells}</tr></table>"""


def _banner(style: str, headline: str, advice: str, reason: str = "") -> str:
    return f"""<div class="result {style}"><h1>{_text(headline)}</h1>
        <p class="advice">{_text(advice)}</p><p>{_text(reason)}</p></div>"""


def _photographs(report: Report) -> str:
    """As the clinician faces the patient: the right eye on the left."""
    cells = []
    for eye in Eye:
        count = sum(source.findings.eye is eye for source in report.sources)
        several = count > 1 and _worst(report, eye)
        which = f' &nbsp;<span class="small">worst of {count} photographs</span>' if several else ""
        cells.append(
            f'<td class="eye"><h2>{eye.label.capitalize()}{which}</h2>'
            f'<img src="{eye}.jpg" class="eye"></td>'
        )
    return f"""<table><tr>{"<td></td>".join(cells)}</tr></table>"""


def _findings(report: Report) -> str:
    stated = {
        eye: {each.concept: each.value for each in observations.of_eye(report, eye).all}
        for eye in Eye
    }

    def row(label: str, *concepts: Code) -> str:
        cells = (_cell([stated[eye][codes.for_eye(each, eye)] for each in concepts]) for eye in Eye)
        return f"<tr>{''.join(f'<td><p>{cell}</p></td>' for cell in (label, *cells))}</tr>"

    rows = [
        row("Retinopathy", codes.DR_GRADE),
        row("Risk of macular oedema", codes.DME_RISK),
        row("Referable", codes.REFERABLE),
        row("Macular involvement", codes.MACULAR_INVOLVEMENT),
        row("Image quality", codes.QUALITY),
        *(
            row(
                f'<img src="{kind}.jpg" style="width: 10pt"> {kind.label}s',
                codes.COUNTS[kind],
                codes.AREAS[kind],
            )
            for kind in LesionKind
        ),
    ]
    eyes = "".join(f'<td style="width: 190pt">{eye.label.capitalize()}</td>' for eye in Eye)
    return f"""<table class="findings"><tr class="head"><td></td>{eyes}</tr>{"".join(rows)}</table>
        <p class="small" style="margin-top: 3pt">Counts are of the automatic marks, in the
        photograph that has most. The cross is the fovea, with a dashed ring at one disc diameter.
        </p>"""


def _cell(values: Sequence[Value]) -> str:
    match values:
        case [Quantity(count, _), Quantity(area, codes.SQUARE_MILLIMETRES)] if count:
            return f'{count:,} <span class="muted">({float(f"{area:.2g}"):g} mm²)</span>'
        case [Quantity(count, _), *_]:
            return f"{count:,}"
        case [Code() as code]:
            return _ANSWERS.get(code, code.meaning)
    return '<span class="muted">Not assessed</span>'


_ANSWERS = {
    codes.USABLE: "Gradable",
    codes.LIMITED: "<b>Limited</b>",
    codes.UNUSABLE: "<b>Ungradable</b>",
    codes.YES_OR_NO[True]: "<b>Yes</b>",
    **{code: f"<b>{grade:d}</b>&nbsp; {code.meaning}" for grade, code in codes.GRADES.items()},
    **{code: f"<b>{risk:d}</b>&nbsp; {code.meaning}" for risk, code in codes.DME_RISKS.items()},
}


def _worst(report: Report, eye: Eye) -> Source | None:
    def severity(source: Source) -> tuple[int, ...]:
        found = source.findings
        return found.dr_grade or 0, found.dme_risk or 0, len(found.lesions), not found.flags

    graded = (source for source in report.sources if source.graded and source.findings.eye is eye)
    return max(graded, key=severity, default=None)


def _instead(report: Report, eye: Eye) -> str:
    if report.study.eyes[eye] is None:
        return "Not photographed"
    return "Picture not available" if _worst(report, eye) else "No gradable photograph"


def _picture(marked: Dataset | None, instead: str) -> bytes:
    """The camera's field, without the black around it, centred in a frame of fixed shape."""
    width, height = _PICTURE
    if marked is None:
        return _jpeg(overlay.notice(instead, width, height))
    photograph = overlay.marked_photograph(marked, height)
    lit = (photograph[::8, ::8, 0] > 24).view(np.uint8)
    left, top, columns, rows = (8 * each for each in cv2.boundingRect(lit))
    field = photograph[top : top + rows, left : left + columns] if rows else photograph
    zoom = min(width / field.shape[1], height / field.shape[0])
    columns, rows = (max(1, int(side * zoom)) for side in field.shape[1::-1])
    frame = np.zeros((height, width, 3), np.uint8)
    left, top = (width - columns) // 2, (height - rows) // 2
    frame[top : top + rows, left : left + columns] = cv2.resize(field, (columns, rows))
    return _jpeg(frame)


@cache
def _symbols() -> dict[str, bytes]:
    pairs = zip(LesionKind, overlay.symbols(), strict=False)
    return {f"{kind}.jpg": _jpeg(symbol) for kind, symbol in pairs}


def _jpeg(picture: Picture) -> bytes:
    jpeg: bytes = simplejpeg.encode_jpeg(picture, quality=80)
    return jpeg


def _day(moment: date | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if isinstance(moment, datetime) else str(moment or "")


def _text(value: object) -> str:
    text = wording.printable(str(value or ""))
    if len(text) > PRINTED_CHARACTERS:
        text = f"{text[:PRINTED_CHARACTERS]}… (continued in the structured report)"
    # A letter and its accent must come from one font.
    text = _ACCENTED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), text)
    # MuPDF would reverse the two halves of a Persian name around its zero-width non-joiner.
    text = re.sub(r"(?<=[\u0590-\u08ff])[\u200b\u200c]+", "\N{HAIR SPACE}", text)
    # MuPDF decodes entities twice, unless a tag ends the text after the ampersand.
    return escape(text).replace("&amp;", "&amp;<i></i>").replace("\n", "<br>", _PRINTED_LINES)
