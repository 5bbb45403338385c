"""The accounts that the tests use, and logging in as them."""

import re

from dicom_node.worklist.accounts import add_user
from dicom_node.worklist.tables import UserRole

PASSWORD = "correct horse battery"
FULL_NAMES = {"rita": "Rita Öztürk", "ravi": "Ravi Menon", "ada": "Ada Nwosu"}


def add_people(store, *names):
    """Ada is the administrator."""
    for name in names or FULL_NAMES:
        role = UserRole.ADMIN if name == "ada" else UserRole.READER
        add_user(store, name, PASSWORD, role, FULL_NAMES[name])


def submit_login(client, name, password=PASSWORD, **more):
    token = re.search(r'name="csrf_token" value="(.+?)"', client.get("/login").text)
    form = {"name": name, "password": password, "csrf_token": token[1]} | more
    return client.post("/login", data=form, follow_redirects=False)


def log_in(client, name):
    """The client then sends the CSRF token, as the page's scripts do."""
    assert submit_login(client, name).status_code == 303
    client.headers["X-CSRF-Token"] = re.search(r'data-csrf="(\w+)"', client.get("/").text)[1]
    return client
