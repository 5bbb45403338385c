"""The API that scripts use, on a running node."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from tests import cameras
from tests.dicom_node.study.clinic import picture


def page_of(client, study):
    return client.get(f"studies/{study.id}").raise_for_status().json()


def sign(client, study, **review):
    return client.post(f"studies/{study.id}/sign", json={"revision": study.revision} | review)


def test_of_two_readers_who_sign_at_once_one_is_told(node, api, patient):
    study = node.process(
        cameras.study([picture("healthy", "R")], [picture("healthy", "L")], **patient)
    )
    readers = [api("rita"), api("ravi")]
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda client: sign(client, study, comment=str(id(client))), readers)
        assert sorted(answer.status_code for answer in answers) == [200, 409]
    assert [version.status for version in node.study(study.uid).versions] == [
        "preliminary",
        "final",
    ]


def test_a_review_that_makes_no_sense_changes_nothing(node, api, patient):
    study = node.process(cameras.study([picture("healthy", "R")], **patient))
    healthy = {"dr_grade": 0, "dme_risk": 0}
    for review in (
        {"readings": {"L": healthy}},
        {"readings": {"R": healthy | {"dr_grade": 5}}},
        {"readings": {"R": {"dr_grade": 0}}},
        {"rejected": {study.photos[0].id: [9999]}},
        {"rejected": {study.photos[0].id: [-1]}},
        {"comment": "x" * 2001},
        {"grade": 2},
    ):
        assert sign(api("rita"), study, **review).status_code == 422, review
    assert len(node.study(study.uid).versions) == 1
    assert api("rita").get("studies/99999999").status_code == 404
    assert api("rita").get(f"studies/{10**30}").status_code == 422


def test_a_late_photograph_is_not_hidden_by_an_earlier_signature(node, api, patient):
    *early, late = cameras.study(
        [picture("healthy", "R")], [picture("healthy", "L"), picture("diseased", "L")], **patient
    )
    sign(api("rita"), node.process(early), readings={"L": {"dr_grade": 1, "dme_risk": 0}})
    study = node.process([late])

    page = page_of(api("rita"), study)
    assert (page["state"], page["outcome"]["urgency"]) == ("reopened", "urgent")
    assert [each["new"] for each in page["photographs"] if each["eye"] == "L"] == [True, False]
    top = api("rita").post("studies/search", json={}).json()["studies"][0]
    assert (top["id"], top["worse_since_signing"]) == (study.id, True)


def test_earlier_studies_are_the_same_patients_and_really_earlier(node, api, patient):
    def taken(date, **more):
        return node.process(
            cameras.study([picture("healthy", "R")], StudyDate=date, **patient | more)
        )

    present, earlier = taken("20250601"), taken("20240601")
    taken("20230601", PatientBirthDate="19010101")
    assert [each["id"] for each in page_of(api("rita"), present)["earlier"]] == [earlier.id]
    assert page_of(api("rita"), earlier)["earlier"] == []


def test_a_photograph_is_served_as_analysed_and_every_look_is_audited(node, api, patient):
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 3  # a browser would turn it upside down, and the marks would miss
    Image.open(io.BytesIO(picture("diseased", "L"))).save(turned, "JPEG", quality=96, exif=exif)
    study = node.process(cameras.study(left=[turned.getvalue()], **patient))

    (photograph,) = page_of(api("ravi"), study)["photographs"]
    served = Image.open(api("ravi").get(f"photographs/{photograph['id']}/full.jpg"))
    assert not served.getexif()
    assert np.abs(np.asarray(served, int) - np.asarray(Image.open(turned))).mean() < 1.5
    for mark, lesion in zip(photograph["lesions"], study.photos[0].findings.lesions, strict=True):
        region = lesion.region
        assert all(region.mask()[y - region.y, x - region.x] for x, y in mark["outline"])
    assert photograph["lesions"]

    api("ravi").get(f"studies/{study.id}/report.pdf").raise_for_status()
    sign(api("ravi"), study)
    search = {"study_id": study.id, "actor": "ravi", "routine": True}
    actions = [each["action"] for each in api("ada").post("audit/search", json=search).json()]
    assert actions == ["sign", "download PDF", "fetch photograph", "view"]


def test_ungradable_photographs_are_counted_by_camera(node, api, patient):
    camera = {"Manufacturer": "Smudged", "ManufacturerModelName": "Lens"}
    study = node.process(
        cameras.study([picture("healthy", "R")], [picture("blurred", "L")], **patient, **camera)
    )
    counted = api("ada").get("statistics").json()["cameras"]
    mine = {"camera": "Smudged Lens", "caller": "CAMERA", "photographs": 2, "ungradable": 1}
    assert mine | {"failed": 0} in counted

    assert api("ada").post(f"studies/{study.id}/reanalyse").status_code == 204
    assert node.finished(study.uid).result == "incomplete"


def test_a_corrected_patient_is_confirmed_by_an_administrator(node, api, patient):
    instances = cameras.study(
        [picture("healthy", "R")], [picture("healthy", "L")], **patient | {"PatientID": "MISTYPED"}
    )
    node.process(instances)
    for instance in instances:
        instance.PatientID = patient["PatientID"]
    study = node.process(instances)
    page = page_of(api("ada"), study)
    assert {each["patient"]["id"] for each in page["claims"]} == {"MISTYPED", patient["PatientID"]}
    assert api("ada").get(f"studies/{study.id}/report.pdf").status_code == 404

    seen = {"revision": page["revision"]}
    api("ada").post(f"studies/{study.id}/confirm-correction", json=seen).raise_for_status()
    page = page_of(api("ada"), node.finished(study.uid))
    assert page["patient"]["id"] == patient["PatientID"]
    assert [each["status"] for each in page["versions"][1:]] == ["withdrawn", "preliminary"]
