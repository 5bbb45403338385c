"""Pixels in, findings out. No DICOM, no database, no socket."""
