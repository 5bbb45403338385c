"""Every coded concept, once, for DICOM, FHIR and HL7 alike."""

from typing import NamedTuple

from inference.findings import DmeRisk, Eye, Grade, LesionKind, Result, Status, Urgency
from structured_reports import wording

PRIVATE = "99RETINODE"
FHIR_SYSTEMS = {
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    "UCUM": "http://unitsofmeasure.org",
    PRIVATE: "urn:retinode:codes",
}


class Code(NamedTuple):
    value: str  # at most 16 characters
    scheme: str
    meaning: str  # at most 64


def for_eye(concept: Code, eye: Eye) -> Code:
    """EHRs file a result under its code alone, so each eye needs its own."""
    if concept == DR_GRADE:
        return _DR_GRADE_OF[eye]
    return Code(f"{concept.value}-{eye}", PRIVATE, f"{concept.meaning}, {eye.label}")


# Anatomy and lesions
RETINA = Code("5665001", "SCT", "Retina")
OPTIC_DISC = Code("81016008", "SCT", "Optic nerve head")
FOVEA = Code("67046006", "SCT", "Fovea centralis")
SIDES = {Eye.RIGHT: Code("24028007", "SCT", "Right"), Eye.LEFT: Code("7771000", "SCT", "Left")}
EYES = {
    Eye.RIGHT: Code("1290032005", "SCT", "Structure of right eye proper"),
    Eye.LEFT: Code("1290031003", "SCT", "Structure of left eye proper"),
}
LESIONS = {
    LesionKind.MICROANEURYSM: Code("25412000", "SCT", "Diabetic retinal microaneurysm"),
    LesionKind.HAEMORRHAGE: Code("28998008", "SCT", "Retinal hemorrhage"),
    LesionKind.HARD_EXUDATE: Code("39832008", "SCT", "Retinal exudates"),
    LesionKind.COTTON_WOOL_SPOT: Code("CWS", PRIVATE, "Cotton wool spot"),
}
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically abnormal structure")
ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical structure")

# The report. LOINC 105914-6 is left out on purpose: it is for cleared autonomous devices.
REPORT = Code("18748-4", "LN", "Diagnostic imaging study")
SCREENING = Code("DR-SCREENING", PRIVATE, wording.TITLE)
FUNDUS_PHOTOGRAPHY = Code("20067007", "SCT", "Ocular fundus photography")

# What is observed of a study
RESULT = Code("RESULT", PRIVATE, "Diabetic retinopathy screening result")
URGENCY = Code("URGENCY", PRIVATE, "Urgency of referral")
ADVICE = Code("ADVICE", PRIVATE, "Advice")
CONCLUSION = Code("121077", "DCM", "Conclusion")
STUDY_UID = Code("110180", "DCM", "Study Instance UID")
COMMENT = Code("121106", "DCM", "Comment")

# ... and of an eye; see `for_eye`
DR_GRADE = Code("DR-GRADE", PRIVATE, "Diabetic retinopathy grade")
_DR_GRADE_OF = {
    Eye.RIGHT: Code("71491-5", "LN", "Right eye Diabetic retinopathy severity level"),
    Eye.LEFT: Code("71490-7", "LN", "Left eye Diabetic retinopathy severity level"),
}
DME_RISK = Code("DME-RISK", PRIVATE, "Risk of diabetic macular oedema")
REFERABLE = Code("REFERABLE", PRIVATE, "Referable diabetic retinopathy")
QUALITY = Code("QUALITY", PRIVATE, "Image quality")
MACULAR_INVOLVEMENT = Code("MACULA", PRIVATE, "Macular involvement")
COUNTS = {kind: Code(f"{kind.short}-COUNT", PRIVATE, f"{kind.label} count") for kind in LesionKind}
AREAS = {kind: Code(f"{kind.short}-AREA", PRIVATE, f"{kind.label} area") for kind in LesionKind}

# ... and of a photograph
PHOTO_STATUS = Code("STATUS", PRIVATE, "Analysis status")
AUTOMATIC_GRADE = Code("AUTO-GRADE", PRIVATE, "Automatic grade of this photograph")
AUTOMATIC_DME_RISK = Code("AUTO-DME-RISK", PRIVATE, "Automatic DME risk of this photograph")
NUMBER_OF_LESIONS = Code("246206008", "SCT", "Number of lesions")
AREA = Code("42798000", "SCT", "Area")
CERTAINTY = Code("111012", "DCM", "Certainty of Finding")

# Answers
RESULTS = {each: Code(each.name, PRIVATE, wording.RESULTS[each]) for each in Result} | {
    Result.NO_REFER: Code("NO_REFER", PRIVATE, "No referable DR; other eye disease not assessed")
}
URGENCIES = {each: Code(each.name, PRIVATE, each.capitalize()) for each in Urgency}
STATUSES = {each: Code(each.name, PRIVATE, each.capitalize()) for each in Status}
GRADES = {
    Grade.NONE: Code("LA18643-9", "LN", "No apparent retinopathy"),
    Grade.MILD: Code("LA18644-7", "LN", "Mild non-proliferative retinopathy"),
    Grade.MODERATE: Code("LA18645-4", "LN", "Moderate non-proliferative retinopathy"),
    Grade.SEVERE: Code("LA18646-2", "LN", "Severe non-proliferative retinopathy"),
    Grade.PROLIFERATIVE: Code("LA18648-8", "LN", "Proliferative retinopathy"),
}
SNOMED_EQUIVALENTS = {
    GRADES[grade]: Code(value, "SCT", f"{severity} diabetic retinopathy")
    for grade, value, severity in (
        (Grade.MILD, "312903003", "Mild nonproliferative"),
        (Grade.MODERATE, "312904009", "Moderate nonproliferative"),
        (Grade.SEVERE, "312905005", "Severe nonproliferative"),
        (Grade.PROLIFERATIVE, "59276001", "Proliferative"),
    )
}
DME_RISKS = {each: Code(f"DME-{each:d}", PRIVATE, wording.DME_RISKS[each]) for each in DmeRisk}
YES_OR_NO = {True: Code("373066001", "SCT", "Yes"), False: Code("373067005", "SCT", "No")}
USABLE = Code("111237", "DCM", "Usable - Meets the quality control standard")
LIMITED = Code("111236", "DCM", "Usable - Does not meet the quality control standard")
UNUSABLE = Code("111235", "DCM", "Unusable - Quality renders image unusable")

# Units
LESION_COUNT = Code("{lesions}", "UCUM", "lesions")
PIXELS = Code("{pixels}", "UCUM", "pixels")
SQUARE_MILLIMETRES = Code("mm2", "UCUM", "mm2")
PERCENT = Code("%", "UCUM", "percent")

# DICOM's own scaffolding (PS3.16)
MEASUREMENT_REPORT = Code("126000", "DCM", "Imaging Measurement Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en", "RFC5646", "English")
OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
PERSON = Code("121006", "DCM", "Person")
DEVICE = Code("121007", "DCM", "Device")
PERSON_NAME = Code("121008", "DCM", "Person Observer Name")
DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
IMAGE_LIBRARY = Code("111028", "DCM", "Image Library")
IMAGE_LIBRARY_GROUP = Code("126200", "DCM", "Image Library Group")
IMAGING_MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
MEASUREMENT_GROUP = Code("125007", "DCM", "Measurement Group")
TRACKING_IDENTIFIER = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
FINDING = Code("121071", "DCM", "Finding")
FINDING_SITE = Code("363698007", "SCT", "Finding Site")
LATERALITY = Code("272741003", "SCT", "Laterality")
IMAGE_REGION = Code("111030", "DCM", "Image Region")
SOURCE_IMAGE = Code("260753009", "SCT", "Source")
REFERENCED_SEGMENT = Code("121191", "DCM", "Referenced Segment")
SEGMENTED_IMAGE = Code("121233", "DCM", "Source image for segmentation")
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
SEGMENTATION = Code("113076", "DCM", "Segmentation")
PROCESSED_IMAGE = Code("121322", "DCM", "Source image for image processing operation")
