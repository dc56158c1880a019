"""A local search over sets of changes, on samples that grow until the limits can be judged.

On each sample it makes every move that helps, drops the changes that no longer earn their place,
and then turns each number to the value with the least load and latency. Last, it raises any timeout
that only adds load.
"""

from collections.abc import Iterator
from contextlib import suppress
from math import inf

from receipt_gap_commands.fix import ranking
from receipt_gap_commands.fix.changes import (
    NO_CHANGES,
    Changes,
    Dial,
    Space,
    Symptom,
    combined,
    effort_of,
)
from receipt_gap_commands.fix.trials import OutOfBudget, Trial, Trials
from receipt_gap_workflow.study.possible import WHOLE_JOB, EffectHarm

_FAR_PAST_LIMIT = 2  # a figure so many times its limit needs no larger sample
_GAIN = 0.05  # in points: less than this is no improvement
_AS_GOOD = 0.5  # in points: values of a number that differ by less are chosen among by their cost
_SAME_LOAD, _SAME_LATENCY = 1.005, 1.1  # as ratios
_LESS_LOAD = 0.95  # as a ratio: 5% less load is worth one more changed setting
_TIDYING = 5  # the last step of a search gets its allowance divided by this
_STRIDES = (1, 3, 6, 9, 100)  # the numbers of rungs by which a dial is turned
_IMMEDIATE_ATTEMPTS = 3  # more attempts than this are advised only with a wait between them


class Search:
    """One search of a space.

    With `is_minimal`, it seeks only to meet the limits or, if there are none, to lessen the harms
    that runs show. It then leaves the checker out.
    """

    def __init__(self, trials: Trials, space: Space, is_minimal: bool = False) -> None:
        self._trials, self._space, self._is_minimal = trials, space, is_minimal
        self.is_cut_short = True  # until it has finished within its allowance
        self._order = {change: position for position, change in enumerate(space.changes)}
        self._sample, self._best = trials.samples[0], NO_CHANGES
        self._old_symptoms: set[tuple[Symptom, str]] = set()

    def run(self, allowance: int, start: Changes = NO_CHANGES) -> Trial:
        """Search from `start` for at most so many simulated sends, and return the best trial."""
        trials = self._trials
        trials.stop_at, self._best = trials.spent + allowance, start
        with suppress(OutOfBudget):
            for number, sample in enumerate(trials.samples):
                if not trials.trial(self._best, sample):
                    self._best = start  # a longer run met a job that never ends
                # Past the second sample, trials are costly, so only new symptoms are pursued.
                self._old_symptoms = self._symptoms() if number > 1 else set()
                self._sample = sample
                self._descend()
                if number and self._are_limits_settled():
                    break
            self.is_cut_short = False
        trials.stop_at = trials.spent + allowance // _TIDYING
        with suppress(OutOfBudget):
            if self.is_cut_short:
                self._drop_needless_changes()  # a move may have brought some that do nothing
            elif self._best and not self._is_minimal:
                self._lengthen_wasteful_timeouts()
        trials.stop_at = trials.spent + trials.budget
        return self._trial_of_best()

    def _trial_of_best(self) -> Trial:
        trial = self._trials.trial(self._best, self._sample)
        assert trial
        return trial

    def _are_limits_settled(self) -> bool:
        """Whether a larger sample would say no more about the limits."""
        trial = self._trial_of_best()
        shares, possible = trial.shares_of_limits, self._trials.possible(self._best)
        open_limits = [limit for limit in shares if not ranking.is_ruled_out(limit, possible)]
        if not open_limits or any(share > _FAR_PAST_LIMIT for share in shares.values()):
            return True
        verdict = self._trials.verdict(trial)
        assert verdict
        return verdict.verdict == "fails" or not any(
            judged.verdict == "undecided" and judged.seeds_to_decide
            for judged in verdict.limits
            if judged.limit in open_limits
        )

    # Points

    def _points(self, changes: Changes, to_beat: float = inf) -> float:
        """Return a candidate's points, or infinity once it is sure to have more than `to_beat`."""
        points = effort_of(changes) + self._points_of_haste(changes)
        if points >= to_beat or not (trial := self._trials.trial(changes, self._sample)):
            return inf
        points += self._points_of_trial(trial)
        return inf if points >= to_beat else points + self._points_of_checker(changes)

    def _points_of_haste(self, changes: Changes) -> float:
        """Count each layer that is given many attempts with no wait between them."""
        by_path, points = {change.path: change for change in changes}, 0
        for site in (site for call in self._trials.sites.calls for site in call.layers):
            attempts = by_path.get(f"{site.path}.attempts")
            if attempts and not attempts.retries_less and int(attempts.value) > _IMMEDIATE_ATTEMPTS:
                waits = site.layer.wait_table[0][1] or f"{site.path}.backoff" in by_path
                if site.layer.hears_failures and not waits:
                    points += 2
        return points

    def _points_of_trial(self, trial: Trial) -> float:
        today = self._trials.today_on(self._sample)
        points = sum(ranking.points_of_limit(*each) for each in trial.shares_of_limits.items())
        sought = self._harms_to_lessen(trial)
        for outcome, count in trial.seen.items():
            now = ranking.points_of_seen(outcome, count)
            rise = max(now - ranking.points_of_seen(outcome, today.seen.get(outcome, 0)), 0)
            # A harm that a change adds counts twice, so that no harm is just traded for another.
            if not self._is_accepted(outcome, trial):
                points += rise + (now if outcome in sought else 0)
        return points + trial.cost.points_over(today.cost)

    def _is_accepted(self, outcome: EffectHarm, trial: Trial) -> bool:
        """Whether the study limits this harm, and every such limit is met with a margin."""
        points = [
            ranking.points_of_limit(limit, share)
            for limit, share in trial.shares_of_limits.items()
            if ranking.is_limited(outcome, limit)
        ]
        return bool(points) and not any(points)

    def _harms_to_lessen(self, trial: Trial) -> list[EffectHarm]:
        limits = trial.shares_of_limits
        unaccepted = (outcome for outcome in trial.seen if not self._is_accepted(outcome, trial))
        if self._is_minimal and limits:
            return [o for o in unaccepted if any(ranking.is_limited(o, limit) for limit in limits)]
        return list(unaccepted)

    def _points_of_checker(self, changes: Changes) -> float:
        """Retrying less makes duplicates impossible only by losing work, so it earns nothing."""
        if self._is_minimal:
            return 0
        retrying = frozenset(change for change in changes if not change.retries_less)
        today = self._trials.possible(NO_CHANGES)
        return max(
            ranking.points_of_possible(self._trials.possible(each), today)
            for each in (changes, retrying)
        )

    # Moves

    def _symptoms(self) -> set[tuple[Symptom, str]]:
        """Return what is wrong with the best candidate, each with the effect that suffers it."""
        trial = self._trial_of_best()
        harms = self._harms_to_lessen(trial)
        symptoms = {(ranking.symptom_of(harm), effect) for effect, harm in harms}
        for limit, share in trial.shares_of_limits.items():
            if ranking.points_of_limit(limit, share):
                effect = limit.measure.rpartition(".")[0]
                symptoms |= {(symptom, effect) for symptom in ranking.symptoms_of(limit)}
        if not self._is_minimal:
            possible = self._trials.possible(self._best)
            symptoms |= {(Symptom.POSSIBLE, effect) for effect, _ in possible}
        return symptoms

    def _candidates(self) -> Iterator[tuple[Changes, bool]]:
        """Yield the neighbours that may help, and whether only the checker could show that."""
        symptoms, best = self._symptoms() - self._old_symptoms, self._best

        def helped(helps: frozenset[Symptom], service: str) -> set[Symptom]:
            effects = {WHOLE_JOB, *self._trials.sites.effects_under(service)}
            # A call that fails makes the whole handler fail, and be run again.
            return {
                symptom
                for symptom, effect in symptoms
                if symptom in helps and (effect in effects or Symptom.FAILURES in helps)
            }

        for move in self._space.moves:
            if reasons := helped(move.helps, move.service):
                yield combined(best, move.changes), reasons == {Symptom.POSSIBLE}
        for dial in self._space.dials:
            position = dial.position_in(best)
            for direction, helps in ((1, dial.higher_helps), (-1, dial.lower_helps)):
                if position is not None and (reasons := helped(helps, dial.service)):
                    for stride in _STRIDES:
                        target = min(max(position + direction * stride, 0), len(dial.rungs) - 1)
                        yield dial.turned_to(target, best), reasons == {Symptom.POSSIBLE}

    def _descend(self) -> None:
        has_moved = False
        while self._make_moves():
            self._drop_needless_changes()
            has_moved = True
        if has_moved:
            for dial in self._space.dials:
                self._settle(dial)
            self._drop_needless_changes()

    def _make_moves(self) -> bool:
        """Make the best move, and then each other that helped and still does."""
        start, to_beat = self._best, self._points(self._best) - _GAIN
        helpful: dict[Changes, float] = {}
        for candidate, needs_checker in dict(self._candidates()).items():
            if needs_checker and not self._is_safer(candidate, start):
                continue
            if (points := self._points(candidate, to_beat)) < to_beat:
                helpful[candidate] = points
                self._best = min(helpful, key=helpful.__getitem__)  # in case the budget ends
        for candidate in sorted(helpful, key=helpful.__getitem__)[1:]:
            self._move_if_better(combined(self._best, candidate - start), by=_GAIN)
        return bool(helpful)

    def _is_safer(self, candidate: Changes, than: Changes) -> bool:
        if not self._trials.case(candidate):
            return False
        return self._points_of_checker(candidate) < self._points_of_checker(than)

    def _move_if_better(self, candidate: Changes, by: float) -> None:
        to_beat = self._points(self._best) - by
        if self._points(candidate, to_beat) < to_beat:
            self._best = candidate

    def _drop_needless_changes(self) -> None:
        in_space = [change for change in self._best if change in self._order]
        for change in sorted(in_space, key=lambda each: (-each.effort, -self._order[each])):
            self._move_if_better(self._best - {change}, by=0)

    def _lengthen_wasteful_timeouts(self) -> None:
        """Raise each timeout that harms no job, but whose needless retries add much load."""
        start, smallest = self._best, self._trials.samples[0]
        for dial in self._space.dials:
            if not dial.path.endswith(".timeout") or dial.position_in(self._best) != dial.stated:
                continue
            longest = dial.turned_to(len(dial.rungs) - 1, self._best)
            now, then = (self._trials.trial(each, smallest) for each in (self._best, longest))
            if now and then and then.cost.sends < _LESS_LOAD * now.cost.sends:
                self._move_if_better(longest, by=-1 - _AS_GOOD)  # the change itself counts 1
        if self._best != start:
            for dial in self._space.dials:
                self._settle(dial)

    def _settle(self, dial: Dial) -> None:
        """Among the values that do as well, take the least load, and then the least latency.

        Of those it takes the nearest to the study's own value, but not one next to a value that
        does worse if there is another.
        """
        position, stated = dial.position_in(self._best), dial.stated
        if position is None or position == stated:
            return
        to_beat, good = self._points(self._best) + _AS_GOOD, [position]
        for direction in (-1, 1):
            rung = position + direction
            while 0 <= rung < len(dial.rungs) and rung != stated:
                if self._points(dial.turned_to(rung, self._best), to_beat) >= to_beat:
                    break
                good.append(rung)
                rung += direction
        trials = {n: self._trials.trial(dial.turned_to(n, self._best), self._sample) for n in good}
        costs = {rung: trial.cost for rung, trial in trials.items() if trial}
        least_load = min(cost.sends for cost in costs.values()) * _SAME_LOAD
        costs = {rung: cost for rung, cost in costs.items() if cost.sends <= least_load}
        least_latency = min(cost.seconds for cost in costs.values()) * _SAME_LATENCY

        def preference(rung: int) -> tuple[bool, bool, int]:
            # Each further attempt is itself a margin of safety.
            is_a_time = not dial.path.endswith(".attempts")
            is_at_edge = is_a_time and rung + (1 if rung < stated else -1) not in good
            return costs[rung].seconds > least_latency, is_at_edge, abs(rung - stated)

        self._best = dial.turned_to(min(costs, key=preference), self._best)
