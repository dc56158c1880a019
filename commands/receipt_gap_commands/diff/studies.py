"""Comparing two studies case by case, and deciding whether the head may pass."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from operator import attrgetter
from typing import Literal, NamedTuple

from receipt_gap_workflow import progress
from receipt_gap_workflow.stats.before_after import CaseChange, Observed, compare, confirm, observe
from receipt_gap_workflow.stats.evaluation import study_of_one_case
from receipt_gap_workflow.stats.verdicts import LimitVerdict
from receipt_gap_workflow.study.changed_inputs import InputChange, changed_inputs
from receipt_gap_workflow.study.requirements import limitable_in
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.units import duration_text

_CASES_PER_ROUND = 200  # more than this are shared among the cores
_CASES_PER_TASK = 10
_FEW_CASES = 20  # up to this, more seeds are also run for changes that cannot fail the head

# A case is known by its names, or else by its inputs. Failing both, it is a guess.
MatchedBy = Literal["name", "inputs", "guess"]
_Key = Callable[[Case], Hashable]


class Outcome(Enum):
    """What a comparison comes to, with its exit code. The gravest comes first."""

    WORSE = 1
    NEEDS_REVIEW = 3
    PASSES = 0

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class NewLimit(NamedTuple):
    """A limit that only the head has, and that a case does not meet."""

    judged: LimitVerdict
    replaces_one_met: bool  # whether the base met a limit on the same figure


class CaseDiff(NamedTuple):
    """A case of the base, the case of the head that it has become, and how they differ."""

    base: Case
    head: Case
    matched_by: MatchedBy
    inputs: list[InputChange]
    change: CaseChange | None = None  # None if nothing that decides its results has changed
    unmet_new_limits: tuple[NewLimit, ...] = ()

    @property
    def dropped_effects(self) -> list[str]:
        """The effects that the head no longer has, whose harms are therefore not compared."""
        return [name for name in self.base.setting.effects if name not in self.head.setting.effects]

    @property
    def tolerates_other_harms(self) -> bool:
        """Whether `tolerate` has changed, so that the totals of whole jobs are not compared."""
        return self.base.setting.tolerated != self.head.setting.tolerated

    @property
    def outcome(self) -> Outcome:
        """What this case alone comes to."""
        tightened = [new.judged.verdict for new in self.unmet_new_limits if new.replaces_one_met]
        if (self.change and self.change.is_worse) or "fails" in tightened:
            return Outcome.WORSE
        is_in_doubt = (self.change and self.change.is_in_doubt) or self.unmet_new_limits
        checks_less = self.dropped_effects or self.tolerates_other_harms
        if is_in_doubt or checks_less or self.matched_by == "guess":
            return Outcome.NEEDS_REVIEW
        return Outcome.PASSES


class StudyDiff(NamedTuple):
    """All that differs between a base and a head."""

    base: Study
    head: Study
    cases: list[CaseDiff]
    dropped_cases: list[Case]
    added_cases: list[Case]

    @property
    def inputs(self) -> list[InputChange]:
        """The changed inputs that belong to the whole study, and not to a case."""
        old, new = _study_inputs(self.base), _study_inputs(self.head)
        changed = (path for path in new | old if old.get(path) != new.get(path))
        return [InputChange(path, old.get(path, "none"), new.get(path, "none")) for path in changed]

    @property
    def weakened_limits(self) -> list[Limit]:
        """The base's limits that the head has dropped or loosened."""
        return [
            limit
            for limit in self.base.require
            if not any(_implies(kept, limit) for kept in self.head.require)
        ]

    @property
    def shrunken_cases(self) -> list[Case]:
        """The head's cases whose runs are shorter, and have under half as many jobs in all.

        Fresh seeds make up for a head with few seeds, but not for one with few jobs in each.
        """
        return [
            case.head
            for case in self.cases
            if (jobs := case.head.setting.world.jobs) < (old_jobs := case.base.setting.world.jobs)
            and 2 * jobs * len(self.head.seeds) < old_jobs * len(self.base.seeds)
        ]

    @property
    def outcome(self) -> Outcome:
        """The gravest outcome of any case. A head that checks less than its base needs review."""
        outcomes = {case.outcome for case in self.cases}
        if self.dropped_cases or self.weakened_limits or self.shrunken_cases:
            outcomes.add(Outcome.NEEDS_REVIEW)
        return next(outcome for outcome in Outcome if outcome in outcomes)


def _study_inputs(study: Study) -> dict[str, str]:
    count, first = len(study.seeds), study.seeds[0]
    return {
        "seeds": str(count) if first == 1 else f"{{first: {first}, count: {count}}}",
        "tick": duration_text(study.tick) if study.tick else "none",
        "rules": study.rules,
        **{f"require.{each.measure}.{each.side}": f"{each.bound:.12g}" for each in study.require},
    }


def _is_on_same_figure(one: Limit, other: Limit) -> bool:
    return (one.measure, one.side) == (other.measure, other.side)


def _implies(strict: Limit, loose: Limit) -> bool:
    margin = loose.bound - strict.bound
    return _is_on_same_figure(strict, loose) and (margin if loose.side == "below" else -margin) >= 0


def compare_studies(base: Study, head: Study) -> StudyDiff:
    """Match the two studies' cases, and simulate each pair that differs in any way."""
    diff = _match_cases(base, head)
    measured = dict(_measure_changed(diff))
    return diff._replace(cases=[measured.get(n, case) for n, case in enumerate(diff.cases)])


def _match_cases(base: Study, head: Study) -> StudyDiff:
    """Pair the cases by name, then by equal inputs, and then by guessing at one renamed name."""
    settings = _renamed(*((setting.name for setting in each.settings) for each in (base, head)))
    policies = _renamed(base.policy_names, head.policy_names)

    def new_names(case: Case) -> Hashable:
        setting, policy, swept = _names(case)
        return settings.get(setting, setting), policies.get(policy, policy), swept

    diff = StudyDiff(base, head, [], list(base.cases), list(head.cases))
    diff = _pair_more(diff, "name", _names, _names)
    diff = _pair_more(diff, "inputs", attrgetter("without_names"), attrgetter("without_names"))
    return _pair_more(diff, "guess", new_names, _names)


def _pair_more(diff: StudyDiff, matched_by: MatchedBy, base_key: _Key, head_key: _Key) -> StudyDiff:
    """Pair each dropped case with an added one that has an equal key."""
    waiting = defaultdict[Hashable, list[Case]](list)
    for head in diff.added_cases:
        waiting[head_key(head)].append(head)
    paired, dropped = list(diff.cases), []
    for base in diff.dropped_cases:
        if equals := waiting.get(base_key(base)):
            head = equals.pop(0)
            inputs = changed_inputs(base, head, (diff.base.tick, diff.head.tick))
            paired.append(CaseDiff(base, head, matched_by, inputs))
        else:
            dropped.append(base)
    added = [head for heads in waiting.values() for head in heads]
    return diff._replace(cases=paired, dropped_cases=dropped, added_cases=added)


def _renamed(base_names: Iterable[str], head_names: Iterable[str]) -> dict[str, str]:
    """If just one name has gone and just one has come, map the first to the second."""
    old, new = set(base_names), set(head_names)
    gone, come = old - new, new - old
    return {gone.pop(): come.pop()} if len(gone) == len(come) == 1 else {}


def _names(case: Case) -> tuple[str, str, Hashable]:
    return case.setting.name, case.policy.name, frozenset(case.setting.swept.items())


def _is_same_system(base: Case, head: Case) -> bool:
    return base.setting.world == head.setting.world and base.policy == head.policy


def _measure_changed(diff: StudyDiff) -> Iterator[tuple[int, CaseDiff]]:
    """Simulate each case that has to be, and yield its position with its result."""
    base, head = diff.base, diff.head
    is_same_question = (base.seeds, base.tick) == (head.seeds, head.tick)
    is_same_question &= set(head.require) <= set(base.require)
    changed = [
        (position, case)
        for position, case in enumerate(diff.cases)
        if not (is_same_question and _is_same_system(case.base, case.head))
    ]
    cores, is_decided = len(os.sched_getaffinity(0)), False
    with ExitStack() as stack:
        run_each = map
        if cores > 1 and len(changed) > _CASES_PER_ROUND:
            pool = stack.enter_context(ProcessPoolExecutor(cores, get_context("spawn")))
            run_each = partial(pool.map, chunksize=_CASES_PER_TASK)  # type: ignore[assignment]
        starts = [0, *range(_FEW_CASES, len(changed), _CASES_PER_ROUND)] if changed else []
        for start, end in pairwise([*starts, len(changed)]):
            positions, cases = zip(*changed[start:end], strict=True)
            bases = [study_of_one_case(case.base, base.seeds, base) for case in cases]
            heads = [study_of_one_case(case.head, head.seeds, head) for case in cases]
            # Once a round has found a worse case, no more seeds could change the exit code.
            measure = partial(_measure, cases=len(changed), may_run_more=not is_decided)
            results = zip(positions, cases, run_each(measure, bases, heads), strict=True)
            for done, (position, case, (change, unmet)) in enumerate(results, start=start + 1):
                progress.report(done, len(changed), f"Compared {done:,} of {len(changed):,} cases")
                measured = case._replace(change=change, unmet_new_limits=unmet)
                is_decided |= measured.outcome is Outcome.WORSE
                yield position, measured


def _measure(
    base: Study, head: Study, cases: int, may_run_more: bool
) -> tuple[CaseChange, tuple[NewLimit, ...]]:
    """Compare two studies of one case each. Both are judged on the limits of either."""
    limits = dict.fromkeys(base.require + head.require)

    def observed(study: Study) -> Observed:
        applicable = limitable_in(study.settings) if limits else ()
        require = tuple(limit for limit in limits if limit.measure in applicable)
        return observe(next(study.cases), study.seeds, replace(study, require=require))

    before, after = observed(base), observed(head)
    change = compare(before, after, cases)
    if may_run_more and not _is_same_system(before.case, after.case):
        # Unpaired seeds would hide a small rise, and a head with few seeds would hide any.
        could_fail = not change.is_worse and (change.may_be_worse or not change.is_paired)
        if could_fail or (cases <= _FEW_CASES and change.has_too_few_seeds):
            change = confirm(change, before, after, cases)
    met = [limit for limit in base.require if before.verdicts[limit].verdict == "meets"]
    return change, tuple(
        NewLimit(after.verdicts[limit], any(_is_on_same_figure(limit, old) for old in met))
        for limit in head.require
        if after.verdicts[limit].verdict != "meets"
        and not any(_implies(old, limit) for old in base.require)
    )
