"""receipt-gap presets."""

from argparse import Namespace
from fractions import Fraction

from receipt_gap.clients import as_policy
from receipt_gap.presets import KEY_WINDOWS, PRESETS
from receipt_gap_workflow.outputs.summary import table
from receipt_gap_workflow.outputs.wording import policy_text
from receipt_gap_workflow.units import duration_text

_TICK = Fraction(1, 1000)


def presets(_: Namespace) -> int:
    print("Clients. A wait starts when the timeout ends, and a range is a uniform pick.\n")
    for name, preset in PRESETS.items():
        policy = as_policy(name, preset.client.in_ticks(_TICK))
        print(f"{name} {preset.version}, key {preset.client.key}")
        print(f"  {policy_text(policy, _TICK)}\n  {preset.assumes}\n  Source: {preset.source}\n")
    rows = [[name, duration_text(Fraction(w.seconds)), w.source] for name, w in KEY_WINDOWS.items()]
    print("Receivers' key windows, as of December 2026.\n")
    print(table(["receiver", "window", "source"], rows, text_columns=3))
    return 0
