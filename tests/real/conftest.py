"""Real servers, on free loopback ports, which last as long as the tests."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from servers import free_port


@contextmanager
def started(port, *command, **how):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **how) as server:
        try:
            for _ in range(600):
                with socket.socket() as knock:
                    if not knock.connect_ex(("127.0.0.1", port)):
                        break
                assert server.poll() is None, command
                time.sleep(0.05)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def start_server():
    """`command(port)` gives the words that start it."""

    def start(command, avoiding=(), **how):
        while (port := free_port()) in avoiding:
            pass
        return started(port, *command(port), **how)

    return start


@pytest.fixture(scope="session")
def postgresql(start_server):
    import psycopg

    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    how = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if how:
            shutil.chown(folder, "postgres")
        create = [programs / "initdb", "--auth=trust", "--username=shop", "--no-sync", folder]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, cwd=folder, **how)
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        server = [programs / "postgres", "-D", folder, *settings, "--max_connections=300"]
        with start_server(lambda port: [*server, "-p", port], cwd=folder, **how) as address:
            url = f"postgresql://shop@{address}/postgres"
            for _ in range(200):
                try:
                    psycopg.connect(url).close()
                    break
                except psycopg.OperationalError:  # it listens before it is ready
                    time.sleep(0.05)
            yield url


@pytest.fixture(scope="session")
def redis(start_server):
    server = ["redis-server", "--bind", "127.0.0.1", "--save", ""]
    with start_server(lambda port: [*server, "--port", port]) as address:
        yield f"redis://{address}"


@pytest.fixture(scope="session")
def stores(postgresql, redis):
    """The example service's options for PostgreSQL, Redis and several processes."""
    return "--database", postgresql, "--redis", redis, "--workers", "3"
