"""The web application in which clinicians read, correct and sign studies."""
