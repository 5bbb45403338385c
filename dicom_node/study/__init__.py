"""The steps of a study's life. workflow.py puts them in order."""
