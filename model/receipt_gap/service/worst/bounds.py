"""Worst-case arithmetic for one retry stack: how many sends, how late, and for how long."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import ceil, floor, inf, prod
from typing import NamedTuple

from receipt_gap.backoff import MAX_ROWS
from receipt_gap.fields import shares_anything
from receipt_gap.service.distributions import Distribution, Ticks
from receipt_gap.service.receivers import Receiver
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld

Bound = Fraction | float  # a whole number or a fraction, or else infinity
_BROKEN_ANSWERS = frozenset(["unavailable", "broken"])  # what a broken connection can be heard as


def limit(value: Ticks | None) -> Bound:
    """Return a stated limit, or infinity if there is none."""
    return inf if value is None else value


def multiply(count: Bound, length: Bound) -> Bound:
    """Multiply two bounds, taking zero times infinity as zero."""
    return count * length if count and length else 0


def longest(distribution: Distribution) -> Bound:
    """Return the longest time that a distribution can give, in whole ticks."""
    return inf if distribution.longest is None else ceil(distribution.longest)


def start_of(layer: Layer, attempt: Bound, attempt_length: Bound, latest: bool) -> Bound:
    """Return when an attempt, counted from 0, starts if each one before it took this long."""
    rows = layer.wait_table[: int(min(attempt, MAX_ROWS))]
    waits = [high if latest else low for low, high in rows]
    if latest and attempt > MAX_ROWS and len(waits) == MAX_ROWS:
        return inf  # the waits are still growing where the table ends
    repeats = multiply(attempt - len(waits), waits[-1]) if waits else 0
    return multiply(attempt, attempt_length) + sum(waits) + repeats


def waits_after_any_answer(layer: Layer) -> tuple[tuple[Ticks, Ticks], ...]:
    """Return the range of each wait, whichever answer it follows."""
    if not layer.backoff_after:
        return layer.wait_table
    tables = layer.wait_table, layer.first_waits(None, layer.backoff_after.answer)
    waits = []
    for row in range(max(map(len, tables))):
        lows, highs = zip(*(table[min(row, len(table) - 1)] for table in tables), strict=True)
        waits.append((min(lows), max(highs)))
    return tuple(waits)


def _copies(layer: Layer) -> int:
    """Return how many calls a layer can start when it is called once."""
    return 2 if layer.second_call else 1


def _second_call_after(layer: Layer) -> Bound:
    """Return the longest time from a layer's call to its second call, or 0 if it makes none."""
    if not layer.second_call:
        return 0
    return inf if layer.second_call.after.unseen else longest(layer.second_call.after)


def _with_every_wait(layer: Layer, world: ServiceWorld) -> Layer:
    """Widen a layer's waits, since a hedge does not wait and a Retry-After replaces the backoff."""
    if layer.backoff_after:
        waits = waits_after_any_answer(layer)
        layer = replace(layer, waits=waits, backoff_after=None, queue_wait=None)
    rate_limit, second = world.receiver.rate_limit, max(ceil(world.ticks_a_second), 1)
    told = ceil(rate_limit.interval) + second if rate_limit and layer.honours_retry_after else 0
    if not told and layer.hedge is None:
        return layer
    waits = tuple((0, max(high, told)) for _, high in layer.wait_table)
    return replace(layer, waits=waits, queue_wait=None)


class CallBounds(NamedTuple):
    """Bounds on one call of a layer, in ticks from its start."""

    attempts: Bound
    shortest_failed_attempt: Bound
    longest_attempt: Bound  # of those that end
    fails_from: Bound
    answers_by: Bound  # if it answers at all
    may_hang: bool
    last_send: Bound


class WorstCase:
    """Bounds on one job's sends to a service whose handler is a single step.

    Any message may be lost, and every wait and every piece of work may be its longest.
    `is_only_sender` is false for a handler's call, since another run of it may send the same key.
    """

    def __init__(
        self,
        world: ServiceWorld,
        stack: Stack,
        attempts: Sequence[Bound] = (),
        is_only_sender: bool = True,
    ) -> None:
        self.world, receiver = world, world.receiver
        self._is_only_sender = is_only_sender
        self.layers = tuple(_with_every_wait(layer, world) for layer in stack.layers)
        attempts = attempts or [limit(layer.attempts) for layer in stack.layers]
        # Only a run's ceilings meet a plain `delivers_twice: yes`, and stored intervals rest on
        # this count. A verdict first gives it a second call: see `unstated.with_second_calls`.
        self._attempts = [
            max(count, 2) if layer.delivers_twice and not layer.second_call else count
            for count, layer in zip(attempts, stack.layers, strict=True)
        ]
        self.copies = prod(map(_copies, stack.layers))  # second calls multiply the sends
        self._is_ordered = stack.is_ordered
        self._affordable = inf if world.budget is None else world.budget // stack.cost
        self.longest_delay = longest(world.delay)
        self.shortest_delay = min(max(floor(world.delay.shortest), 1), self.longest_delay)
        self._stops_clock_in_queue = stack.layers[-1].timeout_from == "taken"
        self.holds = bool(receiver.design and receiver.design.busy == "wait")
        slowest = max(receiver.slowdown.factor, Fraction(1)) if receiver.slowdown else 1
        self._paused = receiver.pause.end - receiver.pause.start if receiver.pause else 0
        self._longest_work = longest(receiver.work) * slowest
        if slowest > 1 and 0 < self._longest_work < inf:
            self._longest_work = ceil(self._longest_work * Fraction(1001, 1000))  # it is rounded
        if receiver.stalls and self._longest_work:
            self._longest_work = inf  # one may follow another
        self.work = self._longest_work + self._paused
        self.freeze = self._paused + (longest(receiver.stalls.length) + 1 if receiver.stalls else 0)
        # The wait for a worker depends on the sends, and a layer with no timeout on that wait.
        self.queueing: Bound = 0 if receiver.workers is None else inf
        self.calls = self._bound_calls()
        if self.queueing:
            self.queueing = self._longest_queueing()
            self.calls = self._bound_calls()

    @property
    def sends(self) -> Bound:
        """The most sends for one job."""
        return min(self.copies * prod(call.attempts for call in self.calls), self._affordable)

    @property
    def stay(self) -> Bound:
        """The longest time from a send until the end of its work."""
        return self.longest_delay + self.queueing + self.work

    @property
    def span(self) -> Bound:
        """The longest time from the first of a job's requests being taken up, to the last."""
        if self.sends < 2:
            return 0
        last_send = min(self.calls[0].last_send, limit(self.world.horizon) - 1)
        return last_send + self.longest_delay - self.shortest_delay + self.queueing

    @property
    def may_lapse(self) -> bool:
        """Whether a claim can lapse while its owner runs."""
        lease, renew = limit(self.world.receiver.lease), self.world.receiver.renew
        return lease <= self.work and not (renew and renew + self.freeze < lease)

    @property
    def may_overlap(self) -> bool:
        """Whether an attempt can be given up, and another sent, while its work still runs."""
        has_inner_deadline = any(layer.deadline for layer in self.layers[1:])
        return has_inner_deadline or self._retries_a_break or self._may_move_on(spare=0)

    @property
    def may_land_late(self) -> bool:
        """Whether a request can still be on its way, waiting or at work once its call has ended."""
        design = self.world.receiver.design
        # A request that is held behind the claim of a failed handler may be admitted at any time.
        is_held = design and self.holds and design.transaction == "none" and self.may_end_badly
        meets_deadline = any(
            layer.deadline and layer.deadline <= call.last_send + self.stay + self.longest_delay
            for layer, call in zip(self.layers, self.calls, strict=True)
        )
        # An attempt whose answer is only slow can end the call while its retry is under way.
        may_miss_answer = self._may_move_on(spare=self.longest_delay)
        return bool(is_held) or meets_deadline or self._hears_a_break or may_miss_answer

    @property
    def _hears_a_break(self) -> bool:
        """Whether the innermost layer can hear the connection break while the work goes on."""
        innermost, can_break = self.layers[-1], self.world.receiver.connection_breaks and self.work
        return bool(can_break) and innermost.hears_failures and innermost.hears_crashes

    @property
    def _retries_a_break(self) -> bool:
        if not self._hears_a_break:
            return False
        for layer, call in zip(self.layers[::-1], self.calls[::-1], strict=True):
            if not layer.hears_failures:
                break  # it waits for its timeout, as if nothing had broken
            if call.attempts > 1 and not _BROKEN_ANSWERS.isdisjoint(layer.retry_on):
                return True
        return False

    def _may_move_on(self, spare: Bound) -> bool:
        """Whether a layer can time out or send again by `spare` ticks after an attempt's work."""
        inner_sends = [*(call.last_send for call in self.calls[1:]), 0]
        # How long each layer's clock can run before the work of an attempt's last send starts.
        until_work = [last_send + self.longest_delay + self.queueing for last_send in inner_sends]
        if self._stops_clock_in_queue:
            until_work[-1] = self.longest_delay
        silence = self.freeze + spare
        return any(
            (layer.timeout is not None and layer.timeout <= before + self.work + spare)
            or (layer.heartbeat and layer.heartbeat.timeout <= layer.heartbeat.every + silence)
            or (layer.heartbeat and layer.times_first_beat and layer.heartbeat.timeout <= before)
            or (layer.hedge is not None and layer.hedge <= last_send + self.stay + spare)
            or layer.delivers_twice
            for layer, last_send, before in zip(self.layers, inner_sends, until_work, strict=True)
        )

    @property
    def longest_job(self) -> Bound:
        """The longest that the sender can take over one job."""
        in_line = sum(layer.queue_wait or 0 for layer in self.layers)  # before a first attempt too
        if self._is_ordered or self.calls[0].may_hang:  # any number of earlier jobs may be ahead
            return inf
        return self.calls[0].answers_by + in_line

    @property
    def may_end_badly(self) -> bool:
        """Whether the handler can throw or die."""
        receiver = self.world.receiver
        return (
            receiver.may_crash or receiver.cancels or receiver.throws_early or any(receiver.endings)
        )

    @property
    def shortest_last_gap(self) -> Bound:
        """The least time between a job's last two requests being taken up, if it has a last."""
        if self.sends == inf:
            return inf
        gaps: list[Bound] = [0] if self.copies > 1 else []
        for layer, call, stated in zip(self.layers, self.calls, self._attempts, strict=True):
            waits = [low for low, _ in layer.wait_table[: int(min(call.attempts - 1, MAX_ROWS))]]
            if waits:
                # Under a deadline, a horizon or a budget, any attempt may be the last.
                wait = waits[-1] if call.attempts == stated < inf else min(waits)
                gaps.append(call.shortest_failed_attempt + wait)
        # The earlier request may be held up in the network or the queue while the last is not.
        held_up = self.queueing + self.longest_delay - floor(self.world.delay.shortest)
        return max(min(gaps, default=0) - held_up, 0)

    def layers_that_retry(self, after_effect: bool) -> list[int]:
        """Return the depths of the layers that may retry once a handler has begun its work.

        With `after_effect`, only those that may retry once the effect has happened.
        """
        receiver = self.world.receiver
        answers = {"timeout"}  # those that can follow such work
        throws_early = receiver.error_before_effect or receiver.throws_early
        if receiver.error_after_effect or (throws_early and not after_effect):
            answers.add(receiver.error_answer)
        if receiver.crashes != "silent" or receiver.connection_breaks:
            answers |= _BROKEN_ANSWERS  # a connection can break after the effect
        depths: list[int] = []
        for depth, layer in reversed(list(enumerate(self.layers))):
            # After an inner layer's retry, any answer may follow an effect.
            retries = layer.retry_on if depths else answers.intersection(layer.retry_on)
            resends = layer.delivers_twice or layer.retries_other_answers or layer.hedge is not None
            if layer.second_call or (self.calls[depth].attempts > 1 and (retries or resends)):
                depths.append(depth)
            answers.add(layer.timeout_answer)
        return depths if self.sends > 1 else []

    def leaves(self, send: int, latest: bool) -> Bound:
        """Return when a send, counted from 0, leaves if none before it is answered."""
        offset: Bound = 0
        for layer, call in zip(self.layers[::-1], self.calls[::-1], strict=True):
            send, attempt = (0, send) if call.attempts == inf else divmod(send, int(call.attempts))
            send, is_second_call = divmod(send, _copies(layer))
            offset += _second_call_after(layer) if is_second_call and latest else 0
            length = call.longest_attempt if latest else call.shortest_failed_attempt
            offset = min(offset + start_of(layer, attempt, length, latest), call.last_send)
        return min(offset, limit(self.world.horizon) - 1)

    def longest_hold(self, others: Bound) -> Bound:
        """Return how long a request can wait behind the claims of others, if it ever goes on."""
        if self.world.reset_at:
            return inf
        queueing = 0 if self.layers[0].keeps_earlier_worst_case else self.queueing
        return multiply(others, self.work + queueing + (self.world.receiver.lease or 0))

    def _longest_hold_of_an_answer(self) -> Bound:
        design = self.world.receiver.design
        if not design or not self.holds:
            return 0
        # Only a claim in a transaction is sure to end with its worker.
        is_bounded = design.transaction != "none" and self._is_only_sender
        if not is_bounded or self.layers[0].keeps_earlier_worst_case:
            return inf
        return self.longest_hold(self.copies * prod(self._attempts) - 1)

    def _bound_calls(self) -> list[CallBounds]:
        """Bound a call of each layer, starting from a bare send inside the innermost."""
        round_trip = self.stay + self._longest_hold_of_an_answer() + self.longest_delay
        fails_from = 2 * self.shortest_delay if _can_answer_failure(self.world.receiver) else inf
        inner = CallBounds(1, 0, 0, fails_from, round_trip, may_hang=True, last_send=0)
        calls: list[CallBounds] = []
        for depth in reversed(range(len(self.layers))):
            inner = self._bound_call(depth, inner)
            calls.insert(0, inner)
        return calls

    def _bound_call(self, depth: int, inner: CallBounds) -> CallBounds:
        """Bound a call of one layer, each of whose attempts is a call with the bounds `inner`."""
        layer = self.layers[depth]
        connecting, deadline = layer.connect_timeout or 0, limit(layer.deadline)
        timeout = limit(layer.timeout)
        silent = inner.may_hang or not layer.hears_failures
        shortest = min(timeout, inner.fails_from) if layer.hears_failures else timeout
        is_innermost = depth == len(self.layers) - 1
        times_out_by = timeout
        if is_innermost and self._stops_clock_in_queue:
            times_out_by += self.queueing
        slowest = times_out_by if silent and timeout < inf else min(times_out_by, inner.answers_by)
        if layer.heartbeat:
            shortest = min(shortest, layer.heartbeat.timeout)
            slowest = min(times_out_by, slowest + layer.heartbeat.timeout)
        if shortest == inf or layer.breaker or layer.hedge is not None:
            shortest = 0
        until_next = slowest
        if layer.hedge is not None and shares_anything(layer):
            until_next = max(slowest, layer.hedge)  # a guard may refuse a hedge, and allow a retry
        elif layer.hedge is not None:
            until_next = min(layer.hedge, times_out_by)
        attempts = self._attempts[depth]
        if (room := min(deadline, limit(self.world.horizon) - 1)) < inf:
            attempts = min(attempts, _attempts_within(layer, shortest, room))
        last_start = min(
            start_of(layer, attempts - 1, until_next + connecting, latest=True), deadline
        )

        ends = last_start + slowest + connecting
        if attempts < self._attempts[depth]:  # it may wait for an attempt that comes too late
            ends = start_of(layer, attempts, slowest + connecting, latest=True)
        if silent and timeout == inf and deadline < inf:
            ends = deadline
        if layer.accepts_late_acks:  # a success may still come after the last attempt's timeout
            ends = max(ends, last_start + connecting + inner.answers_by)

        # The deadline ends connecting too. Only an inner call that goes on can send after it.
        sends_by = inf if layer.keeps_earlier_worst_case else deadline
        connected = min(last_start + connecting, sends_by)
        inner_layers, last_send = self.layers[depth + 1 :], connected + inner.last_send
        stops_inner = not any(outer.accepts_late_acks for outer in self.layers[depth:-1])
        if stops_inner and all(
            below.stops_when_abandoned and not below.second_call for below in inner_layers
        ):
            last_send = min(last_send, connected + timeout, sends_by)
        # Only a call that can end in no other way has to use up its attempts.
        retries_all = layer.retries_all_of(self.world.receiver.failures)
        persists = retries_all and not (shares_anything(layer) or layer.stops_when_abandoned)
        tries = attempts if persists else 1
        fails_from = start_of(layer, tries - 1, shortest, latest=False) + shortest
        return CallBounds(
            attempts=attempts,
            shortest_failed_attempt=shortest,
            longest_attempt=until_next + connecting,
            fails_from=min(fails_from, deadline),
            answers_by=min(ends, deadline) + _second_call_after(layer),
            may_hang=silent and min(timeout, deadline) == inf,
            last_send=last_send + _second_call_after(layer),
        )

    def _longest_queueing(self) -> Bound:
        """Return the longest that a request can wait for a worker."""
        world, receiver, work = self.world, self.world.receiver, self._longest_work
        assert receiver.workers
        if receiver.queue == 0:
            return 0
        is_fifo = receiver.order == "fifo"  # or any later request may go first
        ahead = min(limit(receiver.queue) if is_fifo else inf, world.jobs * self.sends)
        interval = floor(world.job_interval)
        comes_in_bursts = world.arrives_at_random or world.surge or self.holds or self._is_ordered
        steady = is_fifo and interval and not comes_in_bursts
        # If even the worst load fits the workers, only the jobs of one span can be ahead.
        if steady and multiply(self.sends, work) <= interval * receiver.workers:
            reach = self.calls[0].last_send + self.longest_delay + self._paused
            ahead = min(ahead, self.sends * (reach / Fraction(interval) + 1) + receiver.workers)
        waiting = multiply(ahead / Fraction(receiver.workers) + 1, work) + self._paused
        if receiver.drop_abandoned and not self._stops_clock_in_queue:
            waiting = min(waiting, limit(self.layers[-1].timeout))
        waiting = min(waiting, limit(receiver.max_wait))
        return waiting if waiting == inf else ceil(waiting)


def _can_answer_failure(receiver: Receiver) -> bool:
    """Whether an attempt can be answered with a failure, and so end before its timeout."""
    errors = (receiver.error_before_effect, receiver.error_after_effect, receiver.cancels)
    refusals = (receiver.unavailable, receiver.max_wait, receiver.rate_limit, receiver.incident)
    breaks = receiver.connection_breaks or (receiver.may_crash and receiver.crashes != "silent")
    return any((*errors, *refusals, breaks, receiver.queue is not None, receiver.design))


def _attempts_within(layer: Layer, attempt_length: Bound, ticks: Bound) -> Bound:
    """Return the most attempts that can start within so many ticks."""

    def start(attempt: int) -> Bound:
        return start_of(layer, attempt, attempt_length, latest=False)

    enough = 2
    while start(enough) <= ticks:
        if enough > 2**50:
            return inf
        enough *= 32
    return bisect_right(range(enough), ticks, key=start)
