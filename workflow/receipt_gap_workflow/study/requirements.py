"""Reading `require` and `tolerate`, which say what a study accepts.

A limit that is ambiguous, or that nothing could fail, is refused.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.harms import EFFECT_HARMS, STALE
from receipt_gap_workflow.reading.document import Node, normalised
from receipt_gap_workflow.reading.durations import read_seconds, split_unit
from receipt_gap_workflow.study.measures import (
    CONFIRMED_LATENCIES,
    COUNTS_OF_JOBS,
    LATENCIES,
    MEASURES,
    NOT_RECOVERED,
    OF_AN_EFFECT,
    RECOVERIES,
    SHARES,
    WORLD_SHARES,
    harm_behind,
    limitable,
)
from receipt_gap_workflow.study.settings import SERVICE, ServiceSetting, Setting
from receipt_gap_workflow.study.study import FORMAT_VERSION, Limit, Side

_ALIASES = {
    **{name.removesuffix("_seconds"): name for name in (*LATENCIES, *RECOVERIES)},
    "latency_max": "latency_max_seconds",
    **dict.fromkeys(("recovery", "recovery_seconds"), "recovery_p95_seconds"),
    **{f"{measure}_mean": measure for measure in MEASURES},
    **{f"{share}_share": share for share in WORLD_SHARES},
}


def limitable_in(settings: Sequence[Setting]) -> list[str]:
    """Return the figures that `require` may name. An effect must be in every setting."""
    effects = sorted(set.intersection(*(set(setting.effects) for setting in settings)))
    of_effects = [f"{effect}.{name}" for effect in effects for name in OF_AN_EFFECT]
    return [*limitable(settings[0].model.values(FORMAT_VERSION)), *of_effects]


def read_limits(node: Node, settings: Sequence[Setting], seeds: int) -> tuple[Limit, ...]:
    """Read `require`, for a study that has these settings and so many seeds."""
    known = limitable_in(settings)
    needing_a_tick = set(limitable(SERVICE.values(FORMAT_VERSION))) - set(known)
    for key, bounds in node.entries().items():
        if _ALIASES.get(key, key) in needing_a_tick:
            bounds.fail("is measured only in a study with `tick`; add one, such as `tick: 1ms`")
        if key in CONFIRMED_LATENCIES:
            bounds.fail(
                "cannot be limited, since a system could meet the limit by failing its slow jobs; "
                f"limit `{key.removeprefix('confirmed_')}`, which counts every job"
            )
    limits, jobs = [], max(setting.world.jobs for setting in settings)
    services = (service for setting in settings for service in setting.services)
    overwriting = {effect for service in services for effect in service.overwrites}
    is_calm = not any(setting.disturbances for setting in settings)
    for measure, bounds in node.fields(known, aliases=_ALIASES).items():
        if not isinstance(bounds.value, dict) or not bounds.value:
            bounds.fail("say which side is allowed, as in {below: 1%} or {above: 17}")
        if is_calm and measure.startswith(("recovery", NOT_RECOVERED)):
            bounds.fail(
                "can never fail, since there is no surge, slowdown, pause or outage to recover "
                "from; add one, or limit `confirmed_per_job`"
            )
        if problem := _tolerated_problem(measure, settings):
            bounds.fail(problem)
        effect, _, figure = measure.rpartition(".")
        if figure.startswith(STALE.jobs) and not (effect in overwriting if effect else overwriting):
            bounds.fail("can never fail, since only an effect with `overwrites` can be stale")
        for key, bound in bounds.fields(("below", "above")).items():
            side: Side = "below" if key == "below" else "above"
            value = _read_bound(figure, bound, names_its_unit=measure in node.entries())
            if side == "below" and not value:
                bound.fail("no number of seeds can show that; give a small limit such as 0.001")
            if value > (most := largest_value(figure, jobs, seeds)):
                hint = f"; did you mean {bound.text()}%?" if most == 1 and value <= 100 else ""
                outcome = "fail" if side == "below" else "be met"
                bound.fail(f"can never {outcome}, since the figure is at most {most:,}{hint}")
            limits.append(Limit(measure, side, value))
    return tuple(limits)


def _tolerated_problem(figure: str, settings: Sequence[Setting]) -> str | None:
    """Refuse a limit on a harm that `tolerate` accepts, for its effect or for every effect."""
    effect, harm = figure.rpartition(".")[0], harm_behind(figure)
    if not harm or not all(setting.tolerated for setting in settings):
        return None
    for setting in settings:
        limited = [effect] if effect else setting.effects
        if any((each, harm.name) not in setting.tolerated for each in limited):
            return None
    whose = effect or "every effect"
    return f"limits a harm that `tolerate` accepts (`{harm.name}`, for {whose}); remove one of them"


def largest_value(measure: str, jobs: int, seeds: int) -> float:
    """Return the most that a figure can be, in so many runs of so many jobs."""
    if measure.startswith(WORLD_SHARES):
        return seeds if measure.endswith("_count") else 1
    if not measure.startswith(COUNTS_OF_JOBS):
        return inf
    if "_per_job" in measure:
        return 1
    return 10**6 if measure.endswith("_per_million") else jobs


def _read_bound(measure: str, bound: Node, names_its_unit: bool) -> float:
    is_share = "_per_job" in measure or (measure.startswith("worlds") and "_count" not in measure)
    if bound.text().endswith("%") and not is_share:
        bound.fail(
            "limits a count or a time; for a share use a name that ends in _per_job, "
            f"or {' or '.join(SHARES)}"
        )
    _, unit = split_unit(bound.text()) or (None, None)
    if measure.endswith("_seconds") and (unit or not names_its_unit):
        return float(read_seconds(bound))
    return float(bound.number(0, 10**15))


def with_tolerated(node: Node, settings: Sequence[ServiceSetting]) -> list[ServiceSetting]:
    """Read `tolerate`, and give each setting the accepted harms of the effects that it has."""
    # A sweep's settings share their worlds, and should go on doing so.
    examples = {id(setting.world): setting for setting in settings}
    effects = dict.fromkeys(effect for each in examples.values() for effect in each.effects)
    tolerated = _read_tolerated(node, list(effects))
    worlds = {}
    for world_id, setting in examples.items():
        its_pairs = tuple((effect, harm) for effect, harm in tolerated if effect in setting.effects)
        worlds[world_id] = replace(setting.world, tolerated=its_pairs)
    return [replace(setting, world=worlds[id(setting.world)]) for setting in settings]


def _read_tolerated(node: Node, effects: list[str]) -> list[tuple[str, str]]:
    """Return each effect with each of its harms, sorted so that their order changes no hash."""
    names = [harm.name for harm in EFFECT_HARMS]
    if not isinstance(node.value, dict) and not node.is_word("", "null", "~"):
        node.fail("name each effect with its harms, as in `tolerate: {email: [duplicate, missed]}`")
    pairs = set()
    for written, harms in node.entries().items():
        if (effect := normalised(written)) not in effects:
            harms.fail(f"unknown effect {effect!r}; {suggest(effect, effects)}")
        pairs |= {(effect, harm.choice(names, "harm")) for harm in harms.as_list()}
    return sorted(pairs)
