"""A real PostgreSQL server."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.processes import Process, free_port, program


class Postgres(Process):
    def __init__(self, *options):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), reverse=True)
        initdb = Path(program(*debian, "initdb", package="postgresql")).resolve()
        # It refuses to run as root, and another user cannot enter pytest's folders.
        self._folder = Path(tempfile.mkdtemp(prefix="offscript-postgres-"))
        user = {"cwd": self._folder}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            user["user"] = "nobody"
        data, port = self._folder / "data", free_port()
        setup = [initdb, data, "-U", "offscript", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, **user)
        command = [initdb.with_name("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        super().__init__([*command, *options], self._folder / "postgres.log", port, **user)
        self._server = f"postgresql://offscript@127.0.0.1:{port}"

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def is_ready(self):
        try:
            psycopg.connect(f"{self._server}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        # SIGTERM would wait for every client to leave.
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    def cpu_seconds(self):
        """Of the server and of its backends that have ended."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return sum(map(int, fields[13:17])) / os.sysconf("SC_CLK_TCK")

    def new_database(self, like="template1"):
        """A copy of the database with this name or URL, which must not be in use."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self._server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return f"{self._server}/{name}"
