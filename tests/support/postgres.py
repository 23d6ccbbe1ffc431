"""Real PostgreSQL, as a process of the test's."""

import os
import secrets
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.lab import eventually, sh, unique
from tests.support.programs import free_port, program


def tool(name):
    """Debian keeps them off PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found[-1]) if found else program(name)


def sql(dsn, text):
    """The rows of its last statement, as text."""
    out = sh(tool("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", dsn, input=text).stdout
    return [tuple(line.split("|")) for line in out.splitlines()]


def dump(dsn, *options):
    """Without comments, and without the commands that only some versions of psql know."""
    lines = sh(tool("pg_dump"), "--no-owner", *options, dsn).stdout.split("\n")
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\restrict", "\\unrestrict")))


class Postgres:
    def __init__(self, home, fsync=False):
        self._fsync = fsync
        self.port, self.password, self._home = free_port(), f"pw-{secrets.token_hex(8)}", home
        (home / "password").write_text(self.password)
        self._options = {"cwd": home}
        # It does not run as root.
        if os.geteuid() == 0:
            self._options |= {"user": 65534, "group": 65534, "extra_groups": []}
            for file in (home, home / "password"):
                os.chown(file, 65534, 65534)
        login = ("--username=saga", "--pwfile=password", "--auth=scram-sha-256")
        sh(tool("initdb"), "--no-sync", "--no-locale", "--encoding=UTF8", *login, "data", **self._options)

    def dsn(self, database):
        return f"postgresql://saga:{self.password}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The address of a new, empty one."""
        name = unique("archive").replace("-", "_")
        sql(self.dsn("postgres"), f"create database {name}")
        return self.dsn(name)

    def start(self):
        settings = (
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            f"fsync={self._fsync}",
        )
        with (self._home / "log").open("a") as log:
            command = [tool("postgres"), "-D", "data", *(f"--{one}" for one in settings)]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)

        def answers():
            assert self._process.poll() is None, (self._home / "log").read_text()
            return sh(tool("pg_isready"), "-h", "127.0.0.1", "-p", self.port, check=False).returncode == 0

        eventually(answers, "PostgreSQL to start")

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    @contextmanager
    def away(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@contextmanager
def postgres(**options):
    with tempfile.TemporaryDirectory() as home:
        server = Postgres(Path(home), **options)
        server.start()
        try:
            yield server
        finally:
            server.stop()
