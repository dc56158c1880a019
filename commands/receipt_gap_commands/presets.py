"""`receipt-gap presets`: the built-in clients and key windows."""

from argparse import Namespace
from fractions import Fraction

from receipt_gap.presets import KEY_WINDOWS, PRESETS, in_ticks
from receipt_gap_workflow.study.service.words import layer_text
from receipt_gap_workflow.text import wrapped
from receipt_gap_workflow.units import duration_text

_TICK = Fraction(1, 1000)


def _show(title: str, *paragraphs: str) -> None:
    indented = (wrapped(text, "  ", later_indent="  ") for text in paragraphs if text)
    print(title, *indented, "", sep="\n")


def presets(_: Namespace) -> int:
    """Print each preset's schedule, assumptions and source, and then each key window."""
    print("Clients. A wait starts when an attempt has failed, and a range is a uniform pick.\n")
    for name, preset in PRESETS.items():
        schedule = layer_text(in_ticks(preset.layer, _TICK), _TICK)
        note = preset.note(preset.layer.unstated)
        _show(f"{name} ({preset.version})", schedule, note, f"Source: {preset.source}")
    print("Receivers' key windows, as of December 2026.\n")
    for name, window in KEY_WINDOWS.items():
        _show(
            f"{name}: {duration_text(Fraction(window.seconds))}",
            window.assumes,
            f"Source: {window.source}",
        )
    return 0
