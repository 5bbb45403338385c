"""A throw-away PostgreSQL server."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.peers.processes import LOOPBACK, free_port, require, start


@contextmanager
def postgres_server():
    """Yields a function that creates an empty database and returns its URL."""
    import psycopg

    path = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    initdb, postgres = (require(p, "postgresql", ":".join(path)) for p in ("initdb", "postgres"))
    port, password = free_port(), secrets.token_hex()
    server = f"postgresql://retinode:{password}@{LOOPBACK}:{port}"

    def new_database():
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    # PostgreSQL will not run as root, and another user cannot enter pytest's temporary folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(password)
        run_as = {"user": user, "cwd": folder}
        create = "-D data -U retinode -A scram-sha-256 --pwfile password -E UTF8 --no-sync"
        subprocess.run([initdb, *create.split()], check=True, capture_output=True, **run_as)
        serve = f"-D data -h {LOOPBACK} -p {port} -k {folder} -N 200 -F"
        process = start([postgres, *serve.split()], Path(folder, "log"), "to accept", **run_as)
        try:
            yield new_database
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()
