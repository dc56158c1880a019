"""Starts the payments service on a free port, probes it, and stops it.

python demo.py [DESIGN] [OPTIONS OF receipt-gap probe]

The designs `orders` and `orders-key-forwarded` are redis-lock around a call to a provider.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

HERE = Path(__file__).resolve().parent


@contextmanager
def running(*options: str, log: IO[bytes] | None = None) -> Iterator[dict[str, str]]:
    """Gives the variables that probe.yaml needs."""
    command = [sys.executable, str(HERE / "payments.py"), "--port", "0", *options]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=log) as service,
    ):
        try:
            assert service.stdout
            address = service.stdout.readline().decode().strip() or sys.exit(service.wait())
            yield {"SERVICE": address, "SERVICE_PID": str(service.pid)}
        finally:
            service.terminate()


def main(design: str = "cache", *options: str) -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    orders = ["redis-lock", "--provider", port]
    calling = {"orders": orders, "orders-key-forwarded": [*orders, "--forward-key"]}
    file = HERE / ("orders-probe.yaml" if design in calling else "probe.yaml")
    probe = [sys.executable, "-m", "receipt_gap_commands", "probe", str(file), *options]
    with running(*calling.get(design, [design])) as variables:
        own = os.environ | variables | {"PROVIDER_PORT": port}
        return subprocess.run(probe, env=own).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
