"""The changes to timeouts, retries and overload controls that a search may try.

Every number comes from a short list of round values, within bounds that follow from the study's
own work times.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from math import inf, prod
from typing import Any

from receipt_gap.service.receivers import Service
from receipt_gap.service.senders import FAILURES
from receipt_gap_commands.fix.changes import (
    LAST_RESORT,
    Change,
    Dial,
    Move,
    Space,
    Symptom,
    service_change,
)
from receipt_gap_commands.fix.sites import NEARLY_ALL, CallSite, LayerSite, Sites, round_time_text
from receipt_gap_workflow.text import listed

_FAILURES, _LOAD = frozenset([Symptom.FAILURES]), frozenset([Symptom.LOAD])
_ANY_SEEN = frozenset([Symptom.REPEATS, Symptom.FAILURES, Symptom.LOAD])
_ATTEMPTS = (1, 2, 3, 4, 5, 6, 8, 10)
_ATTEMPTS_IN_BACKGROUND = (*_ATTEMPTS, 15, 20)
_BACKOFF_BASES = [Fraction(base) for base in ("0.1", "0.25", "0.5", 1, 2, 5, 10, 30, 60, 300)]
_SHORTEST_TIMEOUT = Fraction(1, 10)
# The keys that each real client lets its user set, if they are not just attempts and a timeout.
_SETTABLE = {
    "tenacity": "attempts timeout deadline backoff retry_on",
    "temporal": "attempts timeout deadline backoff heartbeat",
    "grpc": "attempts deadline backoff retry_on throttling",
    "envoy": "attempts timeout deadline backoff retry_on retry_budget",
    "istio": "attempts timeout deadline retry_on retry_budget",
    "nginx": "attempts timeout retry_on",
    "haproxy": "attempts timeout retry_on",
    "urllib3": "attempts timeout backoff retry_on",
    "sidekiq": "attempts crashed_jobs",
    "celery-redis": "timeout crashed_jobs",
    "bullmq": "attempts heartbeat",
    "kafka-consumer": "timeout heartbeat",
}
_MOST_GRPC_ATTEMPTS = 5


def time_dial(
    template: Change,
    now: Fraction | float,
    times: Iterable[Fraction],
    lower_helps: frozenset[Symptom],
    higher_helps: frozenset[Symptom],
    service: str,
) -> Dial:
    """Return a dial of times. Each rung is the template, with the time in place of VALUE."""
    changes = {}
    for time in times:
        text = round_time_text(time)
        changes[time] = replace(template, value=text, words=template.words.replace("VALUE", text))
    return Dial(template.path, _rungs(changes, now), lower_helps, higher_helps, service)


def _rungs(changes: dict[Any, Change], now: Fraction | float) -> list[Change | None]:
    """Order the changes by their values, with None for the value that the study has now."""
    return [None if value == now else changes[value] for value in sorted({*changes, now})]


def _giving_up_sooner(dial: Dial) -> Dial:
    """Mark the rungs below the study's own time limit as retrying less."""
    shorter = [rung and replace(rung, retries_less=True) for rung in dial.rungs[: dial.stated]]
    return dial._replace(rungs=[*shorter, *dial.rungs[dial.stated :]])


def retry_space(sites: Sites) -> Space:
    """Return the dials and moves of every layer, and of every service that can be overloaded."""
    moves, dials = list[Move](), list[Dial]()
    for call in sites.calls:
        layers = [_LayerOptions(sites, call, site) for site in call.layers]
        for layer in layers:
            dials += layer.dials.values()
            moves += layer.moves()
        # One layer's longer timeout does nothing while another layer gives up as early as before.
        patient = [change for layer in layers for change in layer.longest_limits()]
        moves.append(Move(tuple(patient), _ANY_SEEN, call.callee.name))
    for service in sites.services.values():
        if service.workers:
            moves += _overload_moves(service)
            dials.append(_shedding_dial(sites, service))
    return Space(moves, dials)


class _LayerOptions:
    """What may be changed in one layer."""

    def __init__(self, sites: Sites, call: CallSite, site: LayerSite) -> None:
        self._sites, self._call, self._site, self._layer = sites, call, site, site.layer
        self._callee = call.callee.name
        self._inner = call.layers[call.layers.index(site) + 1 :]
        makers = {
            "attempts": self._attempts,
            "timeout": self._timeout,
            "deadline": self._deadline,
            "backoff": self._backoff,
            "heartbeat": self._heartbeat,
        }
        self.dials = {
            key: dial for key, make in makers.items() if self._can_set(key) and (dial := make())
        }

    def _can_set(self, key: str) -> bool:
        if self._site.path.rpartition(".")[2] == "wrapper":
            return key in ("attempts", "backoff")
        preset = self._layer.preset
        return not preset or key in _SETTABLE.get(preset, "attempts timeout").split()

    def _change(self, key: str, value: Any, words: str, **more: Any) -> Change:
        site = self._site
        if "config" in site.written:
            file = site.written["config"].text()
            overridden = f"the study overrides the deployed config, {file}, so change that file too"
            more["caveats"] = (*more.get("caveats", ()), overridden)
        return Change(f"{site.path}.{key}", value, words, site.title, self._call.owner, **more)

    def _seconds(self, ticks: Fraction | int | None) -> Fraction | float:
        return inf if ticks is None else ticks * self._sites.tick

    def _attempts(self) -> Dial:
        now, at = self._layer.attempts or inf, self._call.at
        in_background = now > 10 or not self._layer.hears_failures or (at and at.step.outbox)
        counts: Iterable[int] = _ATTEMPTS_IN_BACKGROUND if in_background else _ATTEMPTS
        if self._layer.preset == "grpc":
            counts = range(1, _MOST_GRPC_ATTEMPTS + 1)
        changes = {}
        for count in counts:
            words = f"let {{}} make up to {count} attempts"
            changes[count] = self._change("attempts", str(count), words, retries_less=count < now)
        changes[1] = self._change(
            "attempts",
            "1",
            "never retry in {}",
            effort=LAST_RESORT + 2,
            caveats=("whatever {} fails to send, or is refused, it never sends again",),
            retries_less=True,
        )
        lower_helps = _ANY_SEEN if self._sites.has_queue(self._callee) else _ANY_SEEN - _FAILURES
        return Dial(changes[1].path, _rungs(changes, now), lower_helps, _FAILURES, self._callee)

    def _sensible_timeouts(self, now: Fraction | float, attempts: int) -> list[Fraction]:
        """Return times from a little over what most requests take, to twice the slowest's."""
        sites = self._sites
        shortest = max(sites.request_time(self._callee, 0.9) * Fraction(5, 4), _SHORTEST_TIMEOUT)
        longest = max(2 * attempts * sites.slowest_request(self._callee), Fraction(1))
        if isinstance(now, Fraction):  # and so not infinite
            longest = max(longest, 4 * now if sites.has_queue(self._callee) else now)
        return sites.round_times(shortest, longest)

    def _timeout(self) -> Dial:
        now = self._seconds(self._layer.timeout)
        template = self._change("timeout", "", "give {} a timeout of VALUE")
        inner_attempts = prod(site.layer.attempts or 3 for site in self._inner)
        times = self._sensible_timeouts(now, attempts=min(inner_attempts, 3))
        # A shorter timeout leaves time for more retries within a deadline or a key's life.
        dial = _giving_up_sooner(
            time_dial(template, now, times, _ANY_SEEN, _ANY_SEEN, self._callee)
        )
        if self._sites.limits_latency:
            return dial
        # It takes a good reason to cut off a request that would have succeeded.
        safe = min(now, max(float(self._sites.slowest_request(self._callee)), 1))
        tight = {round_time_text(time) for time in times if time < safe}
        rungs = [replace(r, effort=6) if r and r.value in tight else r for r in dial.rungs]
        return dial._replace(rungs=rungs)

    def _deadline(self) -> Dial | None:
        if self._layer.deadline is None and self._layer.preset != "grpc":
            return None
        now = self._seconds(self._layer.deadline)
        template = self._change("deadline", "", "give {} a deadline of VALUE for the whole call")
        times = self._sensible_timeouts(2 * now, attempts=2)
        return _giving_up_sooner(time_dial(template, now, times, _LOAD, _ANY_SEEN, self._callee))

    def _backoff(self) -> Dial | None:
        layer, sites = self._layer, self._sites
        reached = [sites.services[name] for name in sites.reached_from(self._callee)]
        # Waits are only as long as it takes to outlast a slow request, a lease or a disturbance.
        spans = [span.end - span.start for span in sites.world.disturbances]
        leases = [min(each.lease, 60 / sites.tick) for each in reached if each.lease]
        to_outlast = [float(ticks * sites.tick) for ticks in (*spans, *leases)]
        longest = max(4, float(sites.slowest_request(self._callee)), *to_outlast) / 2
        now = self._seconds(layer.wait_table[0][1] if layer.waits else layer.backoff.base)
        changes = {}
        for base in _BACKOFF_BASES:
            if base <= max(longest, float(now)) and base % sites.tick == 0:
                first, cap = round_time_text(base), round_time_text(sites.round_up(10 * base))
                # A real client keeps its own kind of jitter.
                jitter = {} if layer.preset else {"jitter": "equal"}
                words = f"have {{}} back off from {first} up to {cap}, with jitter"
                backoff = {"base": first, "cap": cap, **jitter}
                changes[base] = self._change("backoff", backoff, words)
        path = f"{self._site.path}.backoff"
        lower_helps = _ANY_SEEN if layer.deadline else _ANY_SEEN - _FAILURES
        return Dial(path, _rungs(changes, now), lower_helps, _ANY_SEEN, self._callee)

    def _heartbeat(self) -> Dial | None:
        beat, sites = self._layer.heartbeat, self._sites
        if not beat:
            return None
        now, stalls = self._seconds(beat.timeout), self._call.callee.stalls
        frozen = stalls.length.quantile(NEARLY_ALL) * sites.tick if stalls else 0
        times = sites.round_times(3 * beat.every * sites.tick, max(2 * frozen, Fraction(now)))
        template = self._change("heartbeat.timeout", "", "give {} a heartbeat timeout of VALUE")
        return time_dial(template, now, times, _LOAD, _ANY_SEEN, self._callee)

    def _higher(self, key: str) -> list[Change]:
        """Return the changes that raise a number, the smallest first."""
        dial = self.dials.get(key)
        return [rung for rung in dial.rungs[dial.stated :] if rung] if dial else []

    def longest_limits(self) -> list[Change]:
        """Return the longest timeout and deadline that this layer may be given."""
        return [*self._higher("timeout")[-1:], *self._higher("deadline")[-1:]]

    def moves(self) -> Iterator[Move]:
        """Yield the layer's changes that are not numbers, and the numbers that work together."""
        for changes, helps in self._options():
            keys = (change.path.rpartition(".")[2] for change in changes)
            if all(map(self._can_set, keys)):
                yield Move(tuple(changes), helps, self._callee)

    def _options(self) -> Iterator[tuple[list[Change], frozenset[Symptom]]]:
        layer, callee, sites = self._layer, self._call.callee, self._sites
        more_attempts = self._higher("attempts")[:4][-1:]  # four rungs up, or as far as they go
        for backoff in self._higher("backoff")[::2]:
            yield [*more_attempts, backoff, *self._higher("deadline")[-1:]], _FAILURES
        for answers in self._answers_to_add():
            retry_on = [word for word in layer.retry_on if word not in answers] + answers
            more = self._change("retry_on", retry_on, f"have {{}} also retry on {listed(answers)}")
            yield [more], _FAILURES
            yield [more, *more_attempts, *self._higher("backoff")[:1]], _FAILURES
        if not self._inner and layer.retry_on != ("refused",):
            caveat = "{} no longer retries a timeout or an error, so that work may never be done"
            only_refusals = self._change(
                "retry_on",
                ["refused"],
                "have {} retry only a refusal, which comes before any work",
                effort=LAST_RESORT,
                caveats=(caveat,),
                retries_less=True,
            )
            yield [only_refusals], frozenset([Symptom.REPEATS])
        if layer.loses_crashed_jobs and not self._inner:
            words = "have {} deliver a job again if its worker dies"
            yield [self._change("crashed_jobs", "retried", words)], _FAILURES
        if layer.hedge is not None:
            yield [self._change("hedge", "none", "stop {} from hedging")], _ANY_SEEN - _FAILURES
        if callee.rate_limit and not layer.honours_retry_after:
            yield [self._change("retry_after", "honoured", "have {} honour Retry-After")], _ANY_SEEN
        if not (layer.heartbeat or self._inner) and sites.request_time(callee.name, 0.5) >= 60:
            words = "have the worker send {} a heartbeat every 10s, with a timeout of 60s"
            beat = {"every": "10s", "timeout": "60s"}
            yield [self._change("heartbeat", beat, words, is_code=True)], _LOAD | _FAILURES
        if layer.retry_budget or sites.has_queue(callee.name):
            for share, least in (("10%", 3), ("20%", 10), ("20%", 100)):
                words = f"limit the retries in flight from {{}} to {share} of its calls, or {least}"
                caveat = "past its retry budget, {} fails a call without retrying"
                budget = {"share": share, "least": str(least)}
                change = self._change("retry_budget", budget, words, caveats=(caveat,))
                yield [change], _LOAD | _FAILURES
        if sites.has_queue(callee.name):
            yield from (([change], _ANY_SEEN) for change in self._overload_changes())

    def _answers_to_add(self) -> Iterator[list[str]]:
        """Yield each failure that is not retried, and then all of them together."""
        can_meet = self._call.callee.failures - set(self._layer.retry_on)
        if not self._call.callee.design:
            can_meet -= {"in_progress"}
        missing = [failure for failure in FAILURES if failure in can_meet]
        yield from ([failure] for failure in missing)
        if len(missing) > 1:
            yield missing

    def _overload_changes(self) -> Iterator[Change]:
        if not self._layer.breaker:
            yield self._change(
                "breaker",
                {"failures": "50%", "of": "100", "open": "5s", "trials": "10"},
                "give {} a circuit breaker that opens for 5s once half of 100 attempts have failed",
                effort=1.5,
                caveats=("while its breaker is open, {} fails every call unsent",),
            )
        if self._layer.preset == "grpc" and not self._layer.throttling:
            throttling = {"tokens": "10", "ratio": "0.1"}
            yield self._change("throttling", throttling, "turn on retry throttling in {}")
        if self._site != self._call.layers[0] and not self._layer.stops_when_abandoned:
            words = "have {} stop retrying once its caller has given up"
            yield self._change("when_abandoned", "stops", words, is_code=True)


def _overload_moves(service: Service) -> Iterator[Move]:
    def move(key: str, value: str, words: str, effort: float, *caveats: str) -> Move:
        name = service.name
        change = Change(f"{name}.{key}", value, words, name, name, effort, caveats, is_code=True)
        return Move((change,), _ANY_SEEN, name)

    if not service.drop_abandoned:
        yield move("drop_abandoned", "yes", "have {} skip a request whose caller has given up", 1)
    if service.order != "lifo":
        starves = "under load, {} may never reach its oldest requests"
        yield move("order", "lifo", "have {} serve its newest request first", 1.3, starves)
    if not service.cancels:
        yield move("cancels", "yes", "have {} stop work once its caller has given up", 1.5)


def _shedding_dial(sites: Sites, service: Service) -> Dial:
    name = service.name
    timeouts = [
        layer.timeout * sites.tick
        for call in sites.calls
        for layer in call.stack.layers
        if call.callee is service and layer.timeout
    ]
    words = "have {} refuse a request that has been queued for VALUE"
    caveat = "{} sheds load, and a job whose every attempt is shed is missed"
    template = service_change(name, "max_wait", "", words, caveats=(caveat,))
    now = service.max_wait * sites.tick if service.max_wait else inf
    longest = max(timeouts, default=10 * sites.request_time(name))
    times = sites.round_times(sites.request_time(name, 0.5), longest)
    return time_dial(template, now, times, _ANY_SEEN, _ANY_SEEN, name)
