"""Kill a node outright, again and again, while cameras send to it."""

import random
import threading
import time
from collections import Counter, deque

from tests import cameras
from tests.dicom_node.study.clinic import picture
from tests.running_node import send_files


def faults_after_kills(node, orthanc, medplum, kills, seed):
    """Returns how many images were acknowledged, and a line for each thing lost or doubled."""
    chance, enough = random.Random(seed), threading.Event()
    visits = []

    def camera():
        unsent = deque()
        while unsent or not enough.is_set():
            if not unsent:
                patient_id = f"K{seed}-{len(visits)}"
                patient = medplum.add_patient(patient_id)
                eyes = [picture("healthy", "R")], [picture("healthy", "L")]
                visit = cameras.study(*eyes, PatientID=patient_id)
                visits.append((patient, visit))
                unsent += cameras.save(visit, node.folder / "sent")
            if send_files([unsent[0]], node.dicom_port) == [0x0000]:
                unsent.popleft().unlink()
            time.sleep(0.3)  # the pace of the load

    sender = threading.Thread(target=camera, daemon=True)
    sender.start()
    try:
        for _ in range(kills):
            if chance.random() < 0.8:  # otherwise it dies while it recovers from the last kill
                node.wait_until_ready()
            time.sleep(chance.uniform(0, 2))
            node.kill()
            node.start()
    finally:
        enough.set()
    sender.join(120)
    faults = [fault for each in visits for fault in audit(node, orthanc, medplum, *each)]
    return 2 * len(visits), faults


def audit(node, orthanc, medplum, patient, visit):
    uid = visit[0].StudyInstanceUID
    node.finished(uid, timeout=600)
    study = node.wait(lambda: (found := node.study(uid)).delivery_state == "sent" and found)
    if len(study.latest.photo_ids) != len(visit) or study.result != "no_refer":
        yield f"study {study.id}: its last version does not clear all of its photographs"
    if len({version.photo_ids for version in study.versions}) != len(study.versions):
        yield f"study {study.id}: a version was issued twice"
    stored = orthanc.instances(uid)
    reports = {each.SOPInstanceUID for each in stored if each.Modality == "SR"}
    if not {study.latest.uid} <= reports <= {version.uid for version in study.versions}:
        yield f"study {study.id}: the PACS lacks the last version, or has an unknown one"
    others = Counter(each.SOPClassUID for each in stored if each.Modality != "SR")
    if list(others.values()) != [len(visit)] * 2:
        yield f"study {study.id}: the PACS has not one SEG and one overlay for each photograph"
    if len(medplum.search("DiagnosticReport", subject=patient)) != 1:
        yield f"study {study.id}: the EHR has not exactly one report"
