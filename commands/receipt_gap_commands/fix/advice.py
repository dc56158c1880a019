"""Choosing a recommendation, alternatives that really differ, and what others could change."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap_commands.fix import ranking
from receipt_gap_commands.fix.changes import Change, Changes, Move, Space
from receipt_gap_commands.fix.design_moves import design_space
from receipt_gap_commands.fix.ranking import Outcome
from receipt_gap_commands.fix.retry_moves import retry_space
from receipt_gap_commands.fix.search import Result, Search
from receipt_gap_commands.fix.sites import Sites
from receipt_gap_commands.fix.trials import Trials
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.study.possible import Possible

_SIDE_SEARCHES = 5  # each search besides the main one gets the budget divided by this


class Finalist(NamedTuple):
    """A search's result, and what sets it apart, such as "with settings alone"."""

    result: Result
    distinction: str = ""


class Elsewhere(NamedTuple):
    """Further changes that were tried in services which the study does not call its own."""

    changes: Changes  # those beyond the recommendation's
    services: list[str]
    ended_harms: list[Outcome]
    meets_limits: bool


class Advice(NamedTuple):
    """What the searches found. The first finalist is the recommendation, and may change nothing."""

    finalists: list[Finalist]
    elsewhere: Elsewhere | None


def advise(trials: Trials) -> Advice:
    """Search for changes to the case of `trials`, leaving alone the paths that it keeps."""
    sites, keep = Sites(trials.case_file, trials.today, trials.study.require), trials.keep
    designs, retries = design_space(sites), retry_space(sites)
    moves = [*designs.moves, *retries.moves, *_outlasting_leases(designs, retries)]
    everything = Space(moves, [*designs.dials, *retries.dials])
    _refuse_unknown_paths(keep, everything)
    free = everything.only(lambda change: not change.is_kept_by(keep))
    stated = {name: sites.case_file.service(name).get("ours") for name in sites.services}
    ours = {FIRST_SERVICE, *(name for name, node in stated.items() if node and node.flag())}
    space = free.only(lambda change: change.service in ours)

    best = Search(trials, sites, space).run(trials.budget)
    allowance = trials.budget // _SIDE_SEARCHES
    alternatives = list(islice(_alternatives(trials, sites, space, best, allowance), 2))

    # A service whose retention is a named product's, such as Stripe's, is surely not the user's.
    unclaimed = {name for name in stated if not stated[name] and not sites.has_named_window(name)}
    unclaimed -= ours
    elsewhere = None
    if unclaimed and (best.trial.seen or trials.possible(best.changes) or not best.meets_limits):
        wider = designs.only(lambda c: c.service in ours | unclaimed and not c.is_kept_by(keep))
        if not best.meets_limits:
            wider = free.only(lambda change: change.service in ours | unclaimed)
        result = Search(trials, sites, wider).run(allowance, start=best.changes)
        elsewhere = _gain_elsewhere(trials, best, result, unclaimed)
    return Advice([Finalist(best), *alternatives], elsewhere)


def _alternatives(
    trials: Trials, sites: Sites, space: Space, best: Result, allowance: int
) -> Iterator[Finalist]:
    """Yield fixes that do what is needed with less, or without some kind of change."""
    if not best.changes or not best.meets_limits:
        return
    shown = [best]
    restrictions: dict[str, Callable[[Change], bool]] = {
        "with less to change": lambda change: True,
        "with settings alone": lambda change: not change.is_code,
        "with no change of design": lambda change: not change.path.endswith(".design"),
    }
    for number, (distinction, is_allowed) in enumerate(restrictions.items()):
        if number and any(all(map(is_allowed, each.changes)) for each in shown):
            continue
        result = Search(trials, sites, space.only(is_allowed), is_minimal=True).run(allowance)
        is_distinct = bool(number) or _effort(result.changes) < _effort(best.changes)
        if is_distinct and _is_worth_showing(result, best, trials):
            shown.append(result)
            yield Finalist(result, distinction)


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
            paths = dict.fromkeys(change.path for change in changes)
            raise InputError(
                f"--keep: `fix` would not change {name!r} here; {suggest(name, paths)}"
            )


def _effort(changes: Changes) -> float:
    return sum(sorted(change.effort for change in changes))


def _is_worth_showing(other: Result, best: Result, trials: Trials) -> bool:
    """Whether an alternative differs in more than its numbers, and does most of what is needed."""

    def kinds(changes: Changes) -> set[str | Change]:
        return {change if change.is_code else change.path for change in changes}

    if not other.changes or kinds(other.changes) == kinds(best.changes) or not other.meets_limits:
        return False
    today = trials.today_on(other.sample)
    for outcome, count in other.trial.seen.items():
        is_limited = any(ranking.is_limited(outcome, limit) for limit in trials.study.require)
        if count > 2 * today.seen.get(outcome, 0) and not is_limited:
            return False  # it only trades one harm for another
    is_halved = sum(other.trial.seen.values()) < sum(today.seen.values()) / 2
    return bool(trials.study.require) or is_halved


def _gain_elsewhere(
    trials: Trials, best: Result, wider: Result, unclaimed: set[str]
) -> Elsewhere | None:
    added = wider.changes - best.changes
    services = [s.name for s in trials.today.setting.services if s.name in unclaimed]
    services = [name for name in services if any(change.service == name for change in added)]
    before, after = trials.possible(best.changes), trials.possible(wider.changes)
    ended = [
        outcome
        for outcome, answer in before.items()
        if answer is not Possible.UNKNOWN
        and after.get(outcome, Possible.UNKNOWN) is Possible.UNKNOWN
        if outcome.harm != ranking.STUCK
    ]
    unseen = (each for each in best.trial.seen if each.effect and each not in wider.trial.seen)
    ended = ended or list(unseen)
    meets_limits = wider.meets_limits and not best.meets_limits
    return (
        Elsewhere(added, services, ended, meets_limits)
        if services and (ended or meets_limits)
        else None
    )
