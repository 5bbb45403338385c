"""Time the delivery of one finished report to each kind of destination, on loopback.

    python -m benchmarks.delivery

The study has four 12-megapixel photographs with 750 lesions each.
"""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from dicom_node.delivery.destinations import open_destinations
from dicom_node.delivery.settings import FhirSettings, Hl7Settings, PacsSettings
from inference.findings import Eye
from tests.dicom_node.delivery.parcels import new_parcel
from tests.peers.faulty import Hl7Receiver
from tests.peers.medplum import Medplum
from tests.peers.orthanc import Orthanc
from tests.structured_reports.examples import diseased

STUDIES = 7


def main(folder):
    photos = [diseased(eye, (4288, 2848), 750) for eye in (*Eye, *Eye)]
    parcels = [new_parcel(folder, photos) for _ in range(STUDIES)]
    plain = {"AcceptedTransferSyntaxes": ["1.2.840.10008.1.2"]}
    with (
        Orthanc(folder / "dicom") as dicom,
        Orthanc(folder / "plain", **plain) as implicit_only,
        Orthanc(folder / "web") as web,
        Medplum(folder) as medplum,
        Hl7Receiver() as hl7,
    ):
        for parcel in parcels:
            medplum.add_patient(parcel.patient_id)
        pacs = [
            PacsSettings(**dicom.settings("C-STORE")),
            PacsSettings(**implicit_only.settings("C-STORE, Implicit VR only")),
            PacsSettings(name="STOW-RS", url=web.dicomweb_url),
        ]
        ehr = FhirSettings(**medplum.settings(name="FHIR")), [Hl7Settings(**hl7.settings("HL7"))]
        print(f"{'median of ' + str(STUDIES):28}{'elapsed':>10}{'our CPU':>10}")
        for name, destination in open_destinations(pacs, *ehr, "RETINODE").items():
            with closing(destination):
                columns = zip(*(timed(destination, each) for each in parcels), strict=True)
                print(f"{name:28}", *(f"{statistics.median(c) * 1000:6.0f} ms" for c in columns))


def timed(destination, parcel):
    elapsed, processor = time.perf_counter(), time.process_time()
    destination.send(parcel)
    return time.perf_counter() - elapsed, time.process_time() - processor


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
