"""The ways in, and from a DICOM instance to a photograph."""
