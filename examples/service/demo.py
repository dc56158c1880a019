"""Starts the payments service on a free port, probes it, and stops it.

python demo.py [DESIGN] [OPTIONS OF receipt-gap probe]
"""

import os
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
    probe = [sys.executable, "-m", "receipt_gap_commands", "probe", str(HERE / "probe.yaml")]
    with running(design) as variables:
        return subprocess.run([*probe, *options], env=os.environ | variables).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
