"""Sending a report to a PACS or an EHR: C-STORE, STOW-RS, FHIR and MLLP."""
