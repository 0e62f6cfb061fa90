"""A PostgreSQL server on loopback, in a temporary directory."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from serve_app.common.ports import find_free_port


def _find_bin_directory():
    path_executable = shutil.which("pg_ctl")
    packaged_executables = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not path_executable and not packaged_executables:
        raise FileNotFoundError("PostgreSQL's pg_ctl is not installed. Run `make postgresql`.")
    return Path(path_executable or packaged_executables[-1]).parent


class PostgresServer:
    def __enter__(self):
        self.port = find_free_port()
        self._directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run_program(
            "initdb",
            "--username=test",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        )
        self.start()
        return self

    def __exit__(self, *_):
        if (self._directory / "data" / "postmaster.pid").exists():
            self.stop_immediately()
        shutil.rmtree(self._directory)

    def start(self):
        # Tests crash only the server's processes, and that loses no write without fsync.
        options = f"-p {self.port} -h 127.0.0.1 -k {self._directory} -c fsync=off"
        self._run_program(
            "pg_ctl", "start", "--wait", "--options", options, "--log", self._directory / "log"
        )

    def stop_immediately(self):
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def create_database(self):
        name, server_url = f"db_{secrets.token_hex(4)}", f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    def _run_program(self, program, *arguments):
        command = [
            _find_bin_directory() / program,
            "--pgdata",
            self._directory / "data",
            *arguments,
        ]
        result = subprocess.run(
            command, user=self._user, cwd=self._directory, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
