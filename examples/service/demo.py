"""A demo that starts the payments service on a listener port, probes it, and stops it.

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
    """Run payments.py with these options, and yield the variables that probe.yaml needs."""
    command = [sys.executable, str(HERE / "payments.py"), "--port", "0", *options]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=log) as service,
    ):
        try:
            assert service.stdout
            address = service.stdout.readline().decode().strip()
            if not address:  # The service did not start, and has said why.
                sys.exit(service.wait())
            yield {"SERVICE": address, "SERVICE_PID": str(service.pid)}
        finally:
            service.terminate()


def main(design: str = "cache", *options: str) -> int:
    """Probe one design of the service, and return the probe's exit code."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    orders = ["redis-lock", "--provider", port]
    with_provider = {"orders": orders, "orders-key-forwarded": [*orders, "--forward-key"]}
    file = HERE / ("orders-probe.yaml" if design in with_provider else "probe.yaml")
    probe = [sys.executable, "-m", "receipt_gap_commands", "probe", str(file), *options]
    with running(*with_provider.get(design, [design])) as variables:
        environment = os.environ | variables | {"PROVIDER_PORT": port}
        return subprocess.run(probe, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
