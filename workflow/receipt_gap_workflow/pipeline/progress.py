"""Progress lines for work that lasts more than a few seconds."""

import sys
from time import monotonic
from typing import TextIO

from receipt_gap_workflow.outputs import wording

_QUIET_SECONDS = 3


class Progress:
    def __init__(self, doing: str, total: float, stream: TextIO | None = None) -> None:
        self._doing, self._total, self._stream = doing, total, stream or sys.stdout
        self._done = 0.0
        self._began = self._spoke = monotonic()

    def advance(self, amount: float) -> None:
        self._done += amount
        now, share = monotonic(), self._done / self._total
        if amount and share < 0.999 and now - self._spoke >= _QUIET_SECONDS:
            self._spoke = now
            left = wording.duration((now - self._began) * (1 - share) / share)
            print(f"{self._doing}: {share:.0%}, about {left} left", file=self._stream, flush=True)
