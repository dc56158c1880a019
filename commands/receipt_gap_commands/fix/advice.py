"""Choosing a recommendation, alternatives that really differ, and what others could change."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap_commands.fix import ranking
from receipt_gap_commands.fix.changes import Change, Changes, Move, Space, effort_of
from receipt_gap_commands.fix.design_moves import design_space
from receipt_gap_commands.fix.retry_moves import retry_space
from receipt_gap_commands.fix.search import Search
from receipt_gap_commands.fix.trials import Trial, Trials
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.study.possible import EffectHarm, Possible

_SIDE_SEARCHES = 5  # each search besides the main one gets the budget divided by this
_MOST_ALTERNATIVES = 2
_RESTRICTIONS: dict[str, Callable[[Change], bool]] = {
    "with settings alone": lambda change: not change.is_code,
    "with no change of design": lambda change: not change.path.endswith(".design"),
}


class Elsewhere(NamedTuple):
    """Further changes that were tried in services which the study does not call its own."""

    changes: Changes  # those beyond the recommendation's
    services: list[str]
    ended_harms: list[EffectHarm]
    meets_limits: bool


class Advice(NamedTuple):
    """What the searches found."""

    best: Trial  # the recommendation, which may change nothing
    is_cut_short: bool  # whether the search for it stopped at its budget
    alternatives: dict[str, Trial]  # by what sets each apart, such as "with settings alone"
    elsewhere: Elsewhere | None


def advise(trials: Trials) -> Advice:
    """Search for changes to the case of `trials`, leaving alone the paths that it keeps."""
    sites, keep = trials.sites, trials.keep
    designs, retries = design_space(sites), retry_space(sites)
    moves = [*designs.moves, *retries.moves, *_outlasting_leases(designs, retries)]
    everything = Space(moves, [*designs.dials, *retries.dials])
    _refuse_unknown_paths(keep, everything)
    stated = {name: sites.case_file.service(name).get("ours") for name in sites.services}
    ours = {FIRST_SERVICE, *(name for name, node in stated.items() if node and node.flag())}

    def allowed(space: Space, services: set[str]) -> Space:
        return space.only(lambda change: change.service in services and not change.is_kept_by(keep))

    space, allowance = allowed(everything, ours), trials.budget // _SIDE_SEARCHES
    search = Search(trials, space)
    best = search.run(trials.budget)
    alternatives = _alternatives(trials, space, best, allowance)

    # A service whose retention is a named product's, such as Stripe's, is surely not the user's.
    unclaimed = {name for name in stated if not stated[name] and not sites.has_named_window(name)}
    unclaimed -= ours
    elsewhere = None
    if unclaimed and (best.seen or trials.possible(best.changes) or not best.meets_limits):
        wider = allowed(designs if best.meets_limits else everything, ours | unclaimed)
        best_of_wider = Search(trials, wider).run(allowance, start=best.changes)
        elsewhere = _gain_elsewhere(trials, best, best_of_wider, unclaimed)
    return Advice(best, search.is_cut_short, alternatives, elsewhere)


def _alternatives(trials: Trials, space: Space, best: Trial, allowance: int) -> dict[str, Trial]:
    """Return fixes that do what is needed with less, or without some kind of change."""
    if not best.changes or not best.meets_limits:
        return {}
    alternatives = {}
    other = Search(trials, space, is_minimal=True).run(allowance)
    is_less_effort = effort_of(other.changes) < effort_of(best.changes)
    if is_less_effort and _is_worth_showing(other, best, trials):
        alternatives["with less to change"] = other
    for distinction, is_allowed in _RESTRICTIONS.items():
        shown = (best, *alternatives.values())
        is_covered = any(all(map(is_allowed, each.changes)) for each in shown)
        if not is_covered and len(alternatives) < _MOST_ALTERNATIVES:
            other = Search(trials, space.only(is_allowed), is_minimal=True).run(allowance)
            if _is_worth_showing(other, best, trials):
                alternatives[distinction] = other
    return alternatives


def _outlasting_leases(designs: Space, retries: Space) -> Iterator[Move]:
    """Pair a shorter lease with longer waits, since neither helps until a retry outlasts it."""
    for dial in designs.dials:
        if dial.path.endswith(".lease") and (shortest := dial.rungs[0]):
            for move in retries.moves:
                waits_longer = any(change.path.endswith(".backoff") for change in move.changes)
                if waits_longer and move.service == dial.service:
                    yield move._replace(changes=(shortest, *move.changes))


def _refuse_unknown_paths(keep: Collection[str], space: Space) -> None:
    """A misspelt path would keep nothing, and the advice would then change what was to stay."""
    changes = space.changes
    for name in keep:
        if not any(change.is_kept_by([name]) for change in changes):
            hint = suggest(name, dict.fromkeys(change.path for change in changes))
            raise InputError(f"--keep: `fix` would not change {name!r} here; {hint}")


def _is_worth_showing(other: Trial, best: Trial, trials: Trials) -> bool:
    """Whether an alternative differs in more than its numbers, and does most of what is needed."""

    def kinds(changes: Changes) -> set[str | Change]:
        return {change if change.is_code else change.path for change in changes}

    if not other.changes or kinds(other.changes) == kinds(best.changes) or not other.meets_limits:
        return False
    today = trials.today_on(other.sample)
    for outcome, count in other.seen.items():
        is_limited = any(ranking.is_limited(outcome, limit) for limit in trials.study.require)
        if count > 2 * today.seen.get(outcome, 0) and not is_limited:
            return False  # it only trades one harm for another
    is_halved = sum(other.seen.values()) < sum(today.seen.values()) / 2
    return bool(trials.study.require) or is_halved


def _gain_elsewhere(
    trials: Trials, best: Trial, wider: Trial, unclaimed: set[str]
) -> Elsewhere | None:
    """Return what the changes in the unclaimed services would gain, if anything."""
    added = wider.changes - best.changes
    changed = unclaimed & {change.service for change in added}
    services = [name for name in trials.sites.services if name in changed]

    def known_harms(trial: Trial) -> list[EffectHarm]:
        possible = trials.possible(trial.changes)
        return [harm for harm, answer in possible.items() if answer is not Possible.UNKNOWN]

    before, after = known_harms(best), known_harms(wider)
    ruled_out = [each for each in before if each not in after and each.harm != ranking.STUCK]
    ended = ruled_out or [each for each in best.seen if each.effect and each not in wider.seen]
    meets_limits = wider.meets_limits and not best.meets_limits
    if services and (ended or meets_limits):
        return Elsewhere(added, services, ended, meets_limits)
    return None
