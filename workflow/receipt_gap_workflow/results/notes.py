"""The sentences that results files hold, which the terminal and the report repeat."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from receipt_gap_workflow.sources import PUBLISHED_DIGEST
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, counted, listed

if TYPE_CHECKING:  # it loads numpy, which `window` has no use for
    from receipt_gap_workflow.stats.verdicts import Doubt

_UNSTATED_FAULTS = (
    "the faults that could break a limit are left out; give a chance, or 0, to {keys}"
)
_DOUBTS = {
    "assumed-key": "{}'s key is assumed; state its `key`",
    "guessed-value": "{}",
    "no-best-case": "this older folder kept only the worst case; "
    "run the study from its latency file",
    "unseen-times": "finer than the samples show; give their file a `max`",
    "ends-too-soon": "the run ends too soon to tell; give more jobs",
    "no-disturbance": "there is nothing to recover from; add a surge, slowdown, pause or outage",
    "already-failing": "over a fifth of the jobs were failing before the disturbance, so there is "
    "no healthy state to get back to; lower the load or the faults",
    "unstated-faults": _UNSTATED_FAULTS,
    "unstated-step-faults": _UNSTATED_FAULTS + ". With `steps`, a chance is a step's `error` or "
    "`crash`",
    "unstated-times": "a time that could break a limit is left out, so a run takes it as zero; "
    "state {keys}",
    "unrated-redelivery": "{} can deliver twice, at no stated rate; give it `delivers_twice: "
    "{{chance: 0.1%, after: 1s}}` with your own values, or `delivers_twice: no`",
    "cases-disagree": "{}",
}
_COLLAPSE_SIGNS = {
    "collapsed": "some runs collapse",
    "saturated": "its workers are saturated, so longer runs may do worse",
    "collapsed-under-stress": "it is close to collapse",
}


def doubt_text(doubt: "Doubt") -> str:
    """Say why a limit is undecided and, if a change to the study would decide it, which."""
    if doubt.kind == "near-collapse":
        return _COLLAPSE_SIGNS[doubt.subject]
    keys = listed([f"`{key}`" for key in doubt.keys])
    return _DOUBTS[doubt.kind].format(doubt.subject, keys=keys)


def assumptions(study: Study) -> list[str]:
    """Say what is tolerated, what was read from files, and what the presets take for granted."""
    readings = [f"Read {reading.summary}." for reading in study.readings]
    return [*tolerated(study), *readings, *study.assumptions.values()]


def tolerated(study: Study) -> list[str]:
    """Say which harms the study accepts, if it accepts any."""
    harms_by_effect = defaultdict[str, list[str]](list)
    for effect, harm in dict.fromkeys(pair for each in study.settings for pair in each.tolerated):
        harms_by_effect[effect].append(harm)
    words = listed([f"{effect} ({', '.join(harms)})" for effect, harms in harms_by_effect.items()])
    return [f"Tolerated, and so left out of every total and verdict: {words}."] if words else []


def omissions(study: Study) -> Iterator[str]:
    """Say what the results folder leaves out."""
    if not layout.lists_seeds(study):
        yield "Per-seed lists are left out of the JSON and CSV; outcomes.parquet has every run."
    if not study.trajectories:
        yield "Trajectories and events are left out; `trajectories: [SEED, ...]` keeps some."


def digest_verdict(runs: int, digest: str, pinned: str | None) -> str:
    """Say whether the outcomes' digest is the published or the pinned one, or else what it is."""
    if digest == PUBLISHED_DIGEST:
        return f"{runs:,} of {runs:,} outcomes match the published ones."
    if digest == pinned:
        return f"{runs:,} of {runs:,} outcomes match expect_sha256."
    return f"The digest of the {counted(runs, 'outcome')} is {digest}."


def verdict_lines(verification: Json) -> list[str]:
    """Say what the content of verification.json shows. The digest comes last."""
    lines = [verification["checked"]]
    if cases := verification["lab_cases"]:
        lines.append(f"{cases} of {cases} Boundary Lab cases are as declared.")
    digest, pinned = verification["outcomes_sha256"], verification["expect_sha256"]
    return [*lines, digest_verdict(verification["runs"], digest, pinned)]
