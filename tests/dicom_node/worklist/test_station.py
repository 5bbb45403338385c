"""The reading station in Chromium, on a running node with Orthanc and Medplum."""

import re
import subprocess
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from playwright.sync_api import expect

from tests import cameras
from tests.dicom_node.study.clinic import picture
from tests.peers.processes import require

MARKUP = "<img/><b>&amp;'\"^</td><script>alert(1)</script>{{7*7}}"
RIGHT, LEFT = ".pane[data-eye=R]", ".pane[data-eye=L]"


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def sign(page):
    expect(page.locator("#sign")).to_be_enabled()
    with page.expect_response("**/sign") as answer:
        press(page, "s")
    return answer.value


def marked_pixels(page, pane):
    return page.locator(f"{pane} .marks").evaluate(
        """async (canvas) => {
            await new Promise(requestAnimationFrame);
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            return data.filter((value, at) => at % 4 === 3 && value).length;
        }"""
    )


def reports(medplum, patient):
    (known,) = medplum.search("Patient", identifier=patient["PatientID"])
    return medplum.search("DiagnosticReport", subject=f"Patient/{known['id']}")


def test_from_the_camera_to_a_signed_report_in_the_pacs_and_the_ehr(
    node, station, orthanc, medplum, patient
):
    page, urls = station("rita"), []
    page.on("request", lambda request: urls.append(request.url))
    press(page, "/")
    page.keyboard.type(patient["PatientID"])
    expect(page.locator("#nothing")).to_have_text("No study matches.")

    instances = cameras.study(
        [picture("diseased", "R")], [picture("healthy", "L")], PatientName=MARKUP, **patient
    )
    uid = node.process(instances).uid
    row = page.locator("#rows tr.pressing")  # it appears with no reload
    expect(row).to_contain_text("<img/><b>&amp;'\"")
    (unsigned,) = orthanc.instances(uid, Modality="SR")
    assert re.search(r'depth{queue="urgent_unsigned"} [1-9]', node.get("/metrics").text)
    assert (unsigned.VerificationFlag, reports(medplum, patient)) == ("UNVERIFIED", [])

    press(page, "Enter", "Enter")
    expect(page.locator("#patient h1")).to_contain_text("</td><script>alert(1)</script>{{7*7}}")
    expect(page.locator("#outcome h2")).to_have_text("Refer: urgent")
    assert page.locator(RIGHT).bounding_box()["x"] < page.locator(LEFT).bounding_box()["x"]
    assert page.locator(":is(#rows, #study) :is(img, script)").count() == 0
    assert sign(page).json() == {"version": 2}
    expect(page.locator("#rows")).to_contain_text("SignedRita Öztürk")

    node.finished(uid)
    (signed,) = (sr for sr in orthanc.instances(uid, Modality="SR") if sr != unsigned)
    assert signed.VerificationFlag == "VERIFIED"
    assert "Öztürk" in str(signed.VerifyingObserverSequence[0].VerifyingObserverName)
    (before,) = signed.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert before.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == unsigned.SOPInstanceUID
    (report,) = reports(medplum, patient)
    assert report["status"] == "final"
    assert "application/pdf" in [form["contentType"] for form in report["presentedForm"]]
    assert len(orthanc.find(uid, Modality="SEG")) == 2
    assert [url for url in urls if patient["PatientID"] in url or "alert" in url] == []


def test_a_reader_corrects_by_keyboard_and_later_amends(node, station, orthanc, medplum, patient):
    study = node.process(
        cameras.study([picture("diseased", "R")], [picture("healthy", "L")], **patient)
    )
    page = station("rita", f"/studies/{study.id}")
    expect(page.locator("#sign")).to_be_enabled()
    press(page, "n", "x", "n", "n", "p", "x")
    expect(page.locator(f"{RIGHT} .lesion")).to_contain_text("2 of")
    press(page, "l", "4", "d", "m")
    page.keyboard.type("sign <b>4</b> & see")  # these keys are text now
    press(page, "Enter")
    expect(page.locator("#sign")).to_contain_text("Sign with changes")
    assert sign(page).ok

    study = node.finished(study.uid)
    first, second = study.versions
    assert (second.findings.eyes["L"].dr_grade, second.findings.eyes["L"].dme_risk) == (4, 1)
    assert second.model_findings == first.findings
    found, kept = (sum(v.findings.eyes["R"].counts.values()) for v in study.versions)
    assert kept == found - 2
    assert [len(orthanc.find(study.uid, Modality=kind)) for kind in ("SEG", "OT")] == [3, 3]

    page.goto(f"{node.url}/studies/{study.id}")
    expect(page.locator("#history .comment")).to_have_text("sign <b>4</b> & see")
    expect(page.locator("#sign")).to_contain_text("Signed")
    press(page, "l", "u", "o")
    page.keyboard.type("suspected glaucoma")
    press(page, "Escape")
    expect(page.locator("#outcome")).to_contain_text("suspected glaucoma; left eye: ungradable")
    assert sign(page).ok
    amended = node.finished(study.uid).latest
    assert amended.corrections.rejected == second.corrections.rejected
    assert [report["status"] for report in reports(medplum, patient)] == ["amended"]

    page.goto(f"{node.url}/studies/{study.id}")
    with page.expect_download() as download:
        page.get_by_role("link", name="PDF").click()
    command = [require("pdftotext", "poppler-utils"), download.value.path(), "-"]
    assert "Rita Öztürk" in subprocess.check_output(command, text=True)
    assert download.value.suggested_filename == f"retinode-{study.id}-v3.pdf"


def test_grade_0_rejects_every_mark_and_a_slip_of_the_finger_loses_nothing(node, station, patient):
    study = node.process(
        cameras.study([picture("diseased", "R")], [picture("healthy", "L")], **patient)
    )
    page = station("rita", f"/studies/{study.id}")
    headline = page.locator("#outcome h2")
    for key, result in [("", "Refer: urgent"), ("0", "No referable"), ("2", "Refer: urgent")]:
        press(page, *key)
        expect(headline).to_contain_text(result)
    press(page, "0")
    assert sign(page).ok
    signed = node.finished(study.uid).latest.findings
    assert (signed.result, sum(signed.eyes["R"].counts.values())) == ("no_refer", 0)


def test_a_late_photograph_must_be_seen_before_signing(node, station, patient):
    *early, late = cameras.study(
        [picture("healthy", "R")], [picture("healthy", "L"), picture("diseased", "L")], **patient
    )
    study = node.process(early)
    page = station("rita", f"/studies/{study.id}")
    expect(page.locator("#outcome h2")).to_have_text("No referable diabetic retinopathy")
    press(page, "l", "1")
    page.get_by_label("Comment").fill("one dot")

    node.process([late])
    expect(page.locator("#notice")).to_contain_text("newer version")
    expect(page.locator("#sign")).to_be_disabled()
    press(page, "Escape", "s", "v")
    expect(page.locator("#outcome h2")).to_have_text("Refer: urgent")  # the grade of 1 is gone
    expect(page.locator(f"{LEFT} .caption")).to_contain_text("1 of 2")
    expect(page.get_by_label("Comment")).to_have_value("one dot")
    assert not node.study(study.uid).latest.signed


def test_the_next_study_is_preloaded_and_a_key_struck_twice_does_not_sign_it(
    node, station, patient
):
    visits = [{"StudyDate": "20250101"}, {"StudyDate": "20260101"}]
    older = node.process(
        cameras.study([picture("healthy", "R")], [picture("healthy", "L")], **patient, **visits[0])
    )
    newer = node.process(
        cameras.study([picture("diseased", "R")], [picture("healthy", "L")], **patient, **visits[1])
    )
    page = station("ravi")
    page.get_by_label("Search").fill(patient["PatientID"])
    expect(page.locator("#rows tr")).to_have_count(2)
    with page.expect_response(f"**/photographs/{older.photos[1].id}/screen.jpg"):
        page.locator("#rows tr").first.click()
    expect(page.locator(".earlier")).to_contain_text("worse")
    expect(page.locator(f"{RIGHT} [data-count=hard_exudate] small")).to_contain_text("+")

    press(page, "e")
    expect(page.locator(LEFT)).to_be_hidden()
    # The second stroke comes at the very moment when the next study shows.
    page.evaluate(
        """new MutationObserver(() => document.querySelector("#sign").click())
            .observe(document.querySelector("#patient"), { childList: true })"""
    )
    assert sign(page).ok
    expect(page).to_have_url(f"{node.url}/studies/{older.id}")
    expect(page.locator("#sign")).to_be_enabled()
    expect(page.locator(LEFT)).to_be_visible()
    assert [node.study(each.uid).latest.signed for each in (newer, older)] == [True, False]


def test_a_lapsed_login_takes_the_patient_off_the_screen(node, station, patient):
    study = node.process(cameras.study([picture("healthy", "R")], **patient))
    page = station("rita", f"/studies/{study.id}")
    page.get_by_label("Comment").fill("unsigned work must not keep the page open")
    page.context.clear_cookies()
    expect(page).to_have_url(f"{node.url}/login?next=/studies/{study.id}")


def test_a_study_whose_photograph_does_not_load_cannot_be_signed(node, station, patient):
    study = node.process(
        cameras.study([picture("healthy", "R")], [picture("healthy", "L")], **patient)
    )
    page = station("rita")
    page.route(f"**/{study.photos[0].id}/screen.jpg", lambda route: route.fulfill(status=404))
    page.goto(f"{node.url}/studies/{study.id}")
    expect(page.locator(f"{RIGHT} .absent")).to_contain_text("did not load")
    expect(page.locator("#sign")).to_be_disabled()


@pytest.fixture
def real_photograph(fundus_data):
    return Path(fundus_data, "idrid_lesions/images/IDRiD_17.jpg").read_bytes() + b"\0\0"


def test_the_viewer_hides_marks_filters_and_zooms_to_full_resolution(
    node, station, patient, real_photograph
):
    study = node.process(cameras.study([real_photograph], **patient))
    page = station("rita", f"/studies/{study.id}")
    expect(page.locator("#sign")).to_be_enabled()
    expect(page.locator(f"{LEFT} .absent")).to_have_text("No photograph of the left eye")

    counts = [marked_pixels(page, RIGHT)]
    for keys in ("a", "8", "679", "a6789", "h"):
        press(page, *keys)
        counts.append(marked_pixels(page, RIGHT))
    assert counts[0] > counts[1] > counts[2] > counts[3] == counts[5] == 0
    assert counts[4] == pytest.approx(counts[0], rel=0.02)

    def middle():
        x, y, width, height = page.locator(f"{RIGHT} .viewer").bounding_box().values()
        box = {"x": x + width / 3, "y": y + height / 3, "width": width / 3, "height": height / 3}
        return iio.imread(page.screenshot(clip=box))[..., :3].astype(int)

    colour = middle()
    press(page, "g")
    grey = middle()
    press(page, "c")
    assert np.ptp(colour, axis=2).mean() > 50
    assert np.ptp(grey, axis=2).max() <= 1
    assert middle().std() > 1.4 * grey.std()

    with page.expect_response("**/full.jpg") as full:
        press(page, "z")
    expect(page.locator(f"{RIGHT} .scale")).to_have_text("100%")
    assert iio.imread(page.request.get(full.value.url).body()).shape == (2848, 4288, 3)


def test_an_administrator_releases_a_held_study_and_withdraws_it(node, station, orthanc, patient):
    instances = cameras.study(
        [picture("healthy", "R")], [picture("healthy", "L"), picture("healthy", "L")], **patient
    )
    instances[2].PatientID, instances[2].PatientName = "SOMEONE-ELSE", MARKUP
    study = node.process(instances)
    page = station("ada", "/admin")
    row = page.locator("#stuck tr", has_text=patient["PatientID"])
    expect(row).to_contain_text("the photographs name different patients")
    row.get_by_role("button", name="Resolve").click()
    expect(page.locator("#notice")).to_contain_text("Held")
    expect(page.locator("#sign")).to_be_disabled()

    page.get_by_role("button", name="Release").click()
    page.get_by_label("SOMEONE-ELSE").check()
    page.locator("dialog[open] .primary").click()
    expect(page.locator("#sign")).to_be_enabled()
    node.wait(lambda: orthanc.find(study.uid, Modality="SR"))
    assert len(node.finished(study.uid).latest.photo_ids) == 2

    page.reload()
    page.get_by_role("button", name="Withdraw").click()
    page.get_by_label("Reason").fill("wrong patient in the chair")
    page.locator("dialog[open] .primary").click()
    expect(page.locator("#state")).to_have_text("Withdrawn")
    page.get_by_role("link", name="Audit").click()
    expect(page.locator("#events")).to_contain_text("wrong patient in the chair")
    page.get_by_role("button", name="Figures").click()
    expect(page.locator("#cameras")).to_contain_text("Camera")


def test_an_administrator_sees_why_a_delivery_failed_and_retries_it(
    node, station, api, medplum, patient
):
    mistyped = patient | {"PatientBirthDate": "19990101"}
    study = node.process(
        cameras.study([picture("healthy", "R")], [picture("healthy", "L")], **mistyped)
    )
    api("rita").post(f"studies/{study.id}/sign", json={"revision": study.revision})
    page = station("ada", "/admin")
    row = page.locator("#failed tr", has_text=patient["PatientID"])
    expect(row).to_contain_text("birth date")
    expect(page.locator("#destinations tr", has_text="fhir")).to_contain_text("delivery failed")

    (known,) = medplum.search("Patient", identifier=patient["PatientID"])
    medplum.http.put(f"Patient/{known['id']}", json=known | {"birthDate": "1999-01-01"})
    row.get_by_role("button", name="Retry").click()
    expect(page.locator("#destinations tr", has_text="fhir")).to_contain_text("Working")
    node.finished(study.uid)
    assert [report["status"] for report in reports(medplum, patient)] == ["final"]


def test_one_photograph_under_two_patients_is_flagged_on_both_studies(node, station, patient):
    shared = [picture("healthy", "R")]
    first = node.process(cameras.study(shared, **patient))
    second = node.process(cameras.study(shared, PatientID="ANOTHER"))
    page = station("ada", f"/studies/{first.id}")
    page.get_by_role("button", name=f"Open study {second.id}").click()
    expect(page.locator("#notice")).to_contain_text(f"Open study {first.id}")
    page.get_by_role("button", name="Both are right").click()
    page.locator("dialog[open] .primary").click()
    expect(page.locator("#sign")).to_be_enabled()
    expect(page.locator("#notice")).to_be_hidden()

    page.goto(f"{node.url}/studies/99999999")
    expect(page.locator("#toasts")).to_have_text("There is no such study.")
    expect(page.locator("#list")).to_be_visible()
