from concurrent.futures import ThreadPoolExecutor

import pymupdf
import pytest

from inference.findings import Eye
from structured_reports.overlay import build_overlay
from structured_reports.pdf import build_pdf, encapsulate_pdf
from tests.cameras import retina_pixels
from tests.structured_reports.examples import (
    VERSIONS,
    diseased,
    healthy,
    report,
    reread,
    successor,
)
from tests.structured_reports.readers import poppler, text_of


def printed_name(name):
    """The glyphs of the patient's name, from left to right, as (character, glyph number)."""
    with pymupdf.open(stream=build_pdf(report(PatientName=name))) as document:
        spans = [each for each in document[0].get_texttrace() if round(each["size"]) == 13]
    glyphs = sorted((glyph for span in spans for glyph in span["chars"]), key=lambda g: g[2][0])
    return [(chr(character), number) for character, number, *_ in glyphs if number >= 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("urgent", ["PRELIMINARY", "Urgent referral", "3 Severe", "no clinician has signed"]),
        ("healthy", ["No referable diabetic retinopathy; other eye disease not assessed"]),
        ("ungradable", ["Incomplete", "Left eye: out of focus", "Ungradable", "Not assessed"]),
        ("signed", ["FINAL", "Signed by Dr Ines Varga on 2026-09-14 13:00 UTC"]),
        ("amended", ["AMENDED", "Version 3", "Left eye: graded by the clinician"]),
        ("withdrawn", ["WITHDRAWN", "Disregard it", "wrong patient"]),
    ],
)
def test_the_page_says_who_what_and_who_signed(name, expected):
    text = text_of(build_pdf(VERSIONS[name]))
    assert [each for each in ("Okafor, Amara", "MRN4711", *expected) if each not in text] == []
    assert ("Microaneurysms" in text) == (name != "withdrawn")


def test_it_shows_the_worst_photograph_of_each_eye_the_right_on_the_left():
    study = report(healthy(), diseased(), healthy(Eye.LEFT))
    tints = (1, 0, 0), (1, 1, 0), (1, 0, 1)
    overlays = [
        reread(build_overlay(photo, (retina_pixels()[..., :1] * tint).astype("uint8")))
        for photo, tint in zip(study.sources, tints, strict=True)
    ]
    with pymupdf.open(stream=build_pdf(study, overlays)) as document:
        page = document[0].get_pixmap()
    shown = [tuple(int(level > 100) for level in page.pixel(x, 280)) for x in (165, 430)]
    assert shown == [tints[1], tints[2]]


@pytest.mark.parametrize(
    "name",
    [
        "Nguyễn",
        "Łukasz",
        "Ґалина",
        "Ελένη",
        "山田太郎",
        "やまだ",
        "ﾔﾏﾀﾞ",
        "王小东",
        "홍길동",
        "Արամ",
        "ኃይሌ",
    ],
)
def test_a_name_prints_letter_for_letter(name):
    glyphs = printed_name(name)
    assert "".join(character for character, _ in glyphs) == name
    assert all(number for _, number in glyphs)


def test_hebrew_and_persian_run_from_right_to_left():
    assert "".join(character for character, _ in printed_name("כהן^שרה")) == "כהן שרה"[::-1]
    first, second = printed_name("علی"), printed_name("رضا")
    joined = printed_name("علی\N{ZERO WIDTH NON-JOINER}رضا")
    assert [number for _, number in joined[:3] + joined[-3:]] == [n for _, n in second + first]


def test_arabic_letters_join():
    assert len({number for _, number in printed_name("ممم") + printed_name("م")}) == 4


@pytest.mark.parametrize(("consonant", "vowel"), [("क", "ि"), ("ক", "ি"), ("க", "ெ"), ("ക", "െ")])
def test_an_indic_vowel_sign_moves_before_its_consonant(consonant, vowel):
    ((_, alone),) = printed_name(consonant)
    numbers = [number for _, number in printed_name(consonant + vowel)]
    assert numbers[1:] == [alone] and numbers[0]


def test_a_thai_tone_mark_stacks_above_its_vowel():
    def height(name):
        with pymupdf.open(stream=build_pdf(report(PatientName=name))) as document:
            page = document[0].get_pixmap(dpi=200, clip=(30, 82, 80, 106), colorspace="gray")
        return sum(min(page.samples[y * page.w : (y + 1) * page.w]) < 128 for y in range(page.h))

    assert height("ทิ้") > height("ทิ") > height("ท") > 0


def test_a_character_without_a_font_is_not_dropped_silently():
    assert "[U+20BB7]田" in text_of(build_pdf(report(PatientName="𠮷田")))


def test_markup_and_long_text_stay_text_on_one_page_with_its_fonts_embedded():
    markup = "<b>O'Neil</b> &amp; <!-- <table>"
    comment = "\n".join([markup, "x" * 400, *["and so on"] * 900])
    pdf = build_pdf(successor(report(PatientName=markup), comment=comment))
    text = text_of(pdf)
    assert text.count(markup) == 2
    assert text.count("x") >= 400
    assert "continued in the structured report" in text
    assert "Signed by Dr Ines Varga" in text
    assert b"Pages: 1 " in b" ".join(poppler("pdfinfo", pdf).split())
    assert all(b" yes yes yes " in font for font in poppler("pdffonts", pdf).splitlines()[2:])


def test_the_same_report_gives_the_same_bytes_from_any_thread():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(build_pdf, [VERSIONS["signed"]] * 8))) == 1


def test_the_encapsulated_pdf_holds_the_page_and_names_its_predecessor():
    before, after = (reread(encapsulate_pdf(VERSIONS[n], b"%PDF-")) for n in ("urgent", "signed"))
    assert after.EncapsulatedDocument[: after.EncapsulatedDocumentLength] == b"%PDF-"
    series = after.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == before.SOPInstanceUID
    assert (before.VerificationFlag, after.VerificationFlag) == ("UNVERIFIED", "VERIFIED")
