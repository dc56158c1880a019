"""Comparing two studies case by case, and deciding whether the head may pass."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from typing import NamedTuple

from receipt_gap_commands.diff.matching import Matching, Pair, match_cases
from receipt_gap_workflow import progress
from receipt_gap_workflow.stats.before_after import CaseChange, compare, confirm, observe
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


class Outcome(Enum):
    """What a comparison comes to, with its exit code. The gravest comes first."""

    WORSE = 1
    NEEDS_REVIEW = 3
    PASSES = 0


class NewLimit(NamedTuple):
    """A limit that only the head has, and that a case does not meet."""

    judged: LimitVerdict
    replaces_one_met: bool  # whether the base met a limit on the same figure


class Measured(NamedTuple):
    """What simulating both sides of a pair has shown."""

    change: CaseChange
    unmet_new_limits: list[NewLimit]

    @property
    def is_worse(self) -> bool:
        """Whether the case is surely worse, or fails a limit that has been tightened."""
        return self.change.is_worse or any(
            new.replaces_one_met and new.judged.verdict == "fails" for new in self.unmet_new_limits
        )


class CaseDiff(NamedTuple):
    """One case that both studies have."""

    pair: Pair
    inputs: list[InputChange]
    measured: Measured | None  # None if nothing that decides its figures or verdicts has changed

    @property
    def dropped_effects(self) -> list[str]:
        """The effects that the head no longer has, whose harms are therefore not compared."""
        kept = self.pair.head.setting.effects
        return [effect for effect in self.pair.base.setting.effects if effect not in kept]

    @property
    def tolerates_other_harms(self) -> bool:
        """Whether `tolerate` has changed, so that the totals of whole jobs are not compared."""
        return self.pair.base.setting.tolerated != self.pair.head.setting.tolerated

    @property
    def outcome(self) -> Outcome:
        """What this case alone comes to."""
        measured = self.measured
        if measured and measured.is_worse:
            return Outcome.WORSE
        is_in_doubt = measured and (measured.change.is_in_doubt or measured.unmet_new_limits)
        checks_less = self.dropped_effects or self.tolerates_other_harms
        if is_in_doubt or checks_less or self.pair.matched_by == "guess":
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
            head
            for base, head, _ in (case.pair for case in self.cases)
            if (jobs := head.setting.world.jobs) < (old_jobs := base.setting.world.jobs)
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
    matching = match_cases(base, head)
    measured = dict(_measure_changed(base, head, matching))
    cases = [
        CaseDiff(
            pair, changed_inputs(pair.base, pair.head, (base.tick, head.tick)), measured.get(n)
        )
        for n, pair in enumerate(matching.pairs)
    ]
    return StudyDiff(base, head, cases, matching.dropped, matching.added)


def _is_same_system(base: Case, head: Case) -> bool:
    return base.setting.world == head.setting.world and base.policy == head.policy


def _measure_changed(
    base: Study, head: Study, matching: Matching
) -> Iterator[tuple[int, Measured]]:
    """Yield the position of each pair that has to be simulated, with what that shows."""
    is_same_question = (base.seeds, base.tick) == (head.seeds, head.tick)
    is_same_question &= set(head.require) <= set(base.require)
    changed = [
        (position, pair)
        for position, pair in enumerate(matching.pairs)
        if not (is_same_question and _is_same_system(pair.base, pair.head))
    ]
    cores, is_decided = len(os.sched_getaffinity(0)), False
    with ExitStack() as stack:
        run_each = map
        if cores > 1 and len(changed) > _CASES_PER_ROUND:
            pool = stack.enter_context(ProcessPoolExecutor(cores, get_context("spawn")))
            run_each = partial(pool.map, chunksize=_CASES_PER_TASK)  # type: ignore[assignment]
        starts = [0, *range(_FEW_CASES, len(changed), _CASES_PER_ROUND)] if changed else []
        for start, end in pairwise([*starts, len(changed)]):
            positions, pairs = zip(*changed[start:end], strict=True)
            bases = [study_of_one_case(pair.base, base.seeds, base) for pair in pairs]
            heads = [study_of_one_case(pair.head, head.seeds, head) for pair in pairs]
            # Once a round has found a worse case, no more seeds could change the exit code.
            measure = partial(_measure, cases=len(changed), may_run_more=not is_decided)
            results = zip(positions, run_each(measure, bases, heads), strict=True)
            for done, (position, measured) in enumerate(results, start=start + 1):
                progress.report(done, len(changed), f"Compared {done:,} of {len(changed):,} cases")
                is_decided |= measured.is_worse
                yield position, measured


def _measure(base: Study, head: Study, cases: int, may_run_more: bool) -> Measured:
    """Compare two studies of one case each. Both are judged on the limits of either."""
    limits = dict.fromkeys(base.require + head.require)

    def with_all_limits(study: Study) -> Study:
        applicable = limitable_in(study.settings) if limits else ()
        return replace(study, require=tuple(each for each in limits if each.measure in applicable))

    before, after = (
        observe(next(study.cases), study.seeds, with_all_limits(study)) for study in (base, head)
    )
    change = compare(before, after, cases)
    if may_run_more and not _is_same_system(before.case, after.case):
        # Unpaired seeds would hide a small rise, and a head with few seeds would hide any.
        could_fail = not change.is_worse and (change.may_be_worse or not change.is_paired)
        if could_fail or (cases <= _FEW_CASES and change.has_too_few_seeds):
            change = confirm(change, before, after, cases)
    met = [limit for limit in base.require if before.verdicts[limit].verdict == "meets"]
    unmet_new_limits = [
        NewLimit(after.verdicts[limit], any(_is_on_same_figure(limit, old) for old in met))
        for limit in head.require
        if after.verdicts[limit].verdict != "meets"
        and not any(_implies(old, limit) for old in base.require)
    ]
    return Measured(change, unmet_new_limits)
