"""Why jobs were harmed: as rows, in words, and with what the lab would change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from receipt_gap.lab.system_repairs import smallest_for
from receipt_gap.lab.systems import broken
from receipt_gap.service.engine.causes import FAULTS, GAPS, HARMS
from receipt_gap.service.engine.measurements import Why, Witnessed
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_workflow.results.replay_command import replay_command
from receipt_gap_workflow.results.spreadsheets import CAUSE_COLUMNS
from receipt_gap_workflow.stats.intervals import tidy
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, listed

_MAIN_SHARE, _MOST_A_HARM = 0.1, 3
_PROPERTY_OF_GAP = {"told-done": "lost_work", "blocked": "stuck"}
_FIX_OF_GAP = {"lost-with-worker": "none in a design; it takes a queue that keeps a running job"}
HEADINGS = {"duplicate": "duplicates", "missed": "missed jobs", "unconfirmed": "unconfirmed jobs"}


class MainCause(NamedTuple):
    harm: str
    share: float
    words: str
    command: str
    fix: str
    seed: int
    job: int


def cause_rows(causes: Mapping[Why, Witnessed], jobs: int) -> list[Json]:
    """By harm, and then the commonest first."""
    totals = Counter[str]()
    for why, seen in causes.items():
        totals[why.harm] += seen.times
    ordered = sorted(causes, key=lambda why: (HARMS.index(why.harm), -causes[why].times, why))

    def row(why: Why) -> Json:
        times, seed, job = causes[why]
        rates = tidy(times * 10**6 / jobs), tidy(times / totals[why.harm])
        return dict(zip(CAUSE_COLUMNS, (*why, times, *rates, seed, job), strict=True))

    return list(map(row, ordered))


def main_rows(rows: Sequence[Json]) -> list[Json]:
    """An unconfirmed job is the least harm, and is told of only where there is no other."""
    worse, found = [row for row in rows if row["harm"] != "unconfirmed"], []
    for harm in HARMS:
        own = [row for row in worse or rows if row["harm"] == harm][:_MOST_A_HARM]
        found += own[:1] + [row for row in own[1:] if row["share"] >= _MAIN_SHARE]
    return found


def cause_words(row: Json) -> str:
    side = {"duplicate": "after", "missed": "before"}.get(row["harm"])
    after = f" {side} the {row['effect']}" if side else ""
    words = f"{FAULTS[row['fault']].format(after=after)}, and {GAPS[row['gap']]}"
    is_named = "{after}" in FAULTS[row["fault"]] or row["effect"] in ("", "effect")
    return words if is_named else f"{words} ({row['effect']})"


@lru_cache(maxsize=256)
def _fix_words(world: ServiceWorld, stack: Stack, effect: str, harm: str | None) -> str:
    system = WorstSystem(world, stack, Faults()).system
    if (effect, harm) not in broken(system):
        return "none in a design; it takes more attempts, more time or fewer faults"
    if not (fixes := smallest_for(system, (effect, str(harm)))):
        return "none of three changes or fewer; try `receipt-gap lab fix --study`"
    costs = f" (but {listed(fixes[0].gives_up)})" if fixes[0].gives_up else ""
    return "; and ".join(change.words for change in fixes[0].changes) + costs


def explained(study: Study, point: Setting, policy: str, row: Json) -> MainCause:
    stack, harm, seed, job = (
        point.case(policy).policy,
        row["harm"],
        row["seed"],
        row["job"],
    )
    broke = harm if harm == "duplicate" else _PROPERTY_OF_GAP.get(row["gap"])
    command = f"{replay_command(study, point, policy, seed)} --job {job}"
    fix = _FIX_OF_GAP.get(row["gap"]) or _fix_words(point.world, stack, row["effect"], broke)
    return MainCause(harm, row["share"], cause_words(row), command, fix, seed, job)


def hidden_key_notes(study: Study) -> list[str]:
    services = (own for p in study.settings for own in p.services)
    names = {
        own.name: None for own in services if own.design and own.design.identity == "operation"
    }
    return [
        f"A design of {name} files by operation, so a key that changes does no harm there, and "
        "would under any design that files by key."
        for name in names
    ]
