"""Turning a world and a policy into the tables of integers that a run reads."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import fields, replace
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, chain
from math import ceil

from receipt_gap.backoff import nearest_tick
from receipt_gap.fields import shares_anything
from receipt_gap.lab.designs import Design
from receipt_gap.service import graph
from receipt_gap.service.distributions import (
    INSTANT,
    ROLLS,
    Band,
    Distribution,
    Ticks,
    bands,
    exponential_bands,
    whole_ticks,
)
from receipt_gap.service.engine.causes import HARMS
from receipt_gap.service.engine.draws import salt
from receipt_gap.service.engine.kinds import BROKEN, DISCONNECTED, REFUSED, TIMEOUT, UNAVAILABLE
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.engine.rules import (
    ALWAYS,
    ANSWER,
    CALL,
    CHECKPOINT,
    COMMIT,
    EFFECT,
    FORWARDED,
    GUIDE_BITS,
    IF_NEWER,
    JOIN,
    MAX_GUARDS,
    OUTBOX,
    OUTBOX_ROW,
    PER_JOB,
    PLACEHOLDER,
    UNDO,
    WORK,
    DesignRules,
    DrawTable,
    GuardRules,
    LayerRules,
    LinkRules,
    Rules,
    ServiceRules,
    SpanRules,
    StepRules,
)
from receipt_gap.service.engine.state import MAX_CALLS, MAX_OPEN_SLOTS
from receipt_gap.service.graph import graph_of
from receipt_gap.service.mechanisms import THROTTLING_TOKEN
from receipt_gap.service.receivers import FIRST_SERVICE, Service, Span, every_step
from receipt_gap.service.senders import RETRIABLE, Layer, Stack
from receipt_gap.service.spec import ServiceWorld, jobs_share_state, uses_entities

# With no design given, work takes no time, so there is never a claim to meet.
ONE_STEP = Design(reserve="no")
_MOST_LISTS = 8  # of timeouts; each is looked at whenever time passes
_STEP_KINDS = {"work": WORK, "effect": EFFECT, "call": CALL, "outbox": OUTBOX, "commit": COMMIT}
_STEP_KINDS |= {"checkpoint": CHECKPOINT, "repeat": WORK, "parallel": JOIN}
_OVERWRITES = {"no": 0, "yes": ALWAYS, "if-newer": IF_NEWER}
_TABLE_SIZES = {
    field.name: field.metadata["rows"][0] for field in fields(Rules) if "rows" in field.metadata
}


def _whole(ticks: Ticks | None) -> int:
    """Round a time or a count, with NEVER for "no limit"."""
    whole = whole_ticks(ticks)
    return NEVER if whole is None else whole


def _threshold(chance: Fraction | int | None) -> int:
    """Return the number that a roll is below with this chance."""
    return ceil(chance * ROLLS) if chance else 0


def _answer(word: str) -> int:
    return 1 + RETRIABLE.index(word)


def _span_rules(span: Span | None) -> SpanRules:
    if not span:
        return SpanRules()
    return SpanRules(span.start, span.end, nearest_tick(1000 * span.factor))


@lru_cache(maxsize=256)
def table_columns(times: Distribution | Fraction) -> tuple["array[int]", ...]:
    """Return a distribution's guide, and the end, low and width of each of its bands.

    A lone number stands for the mean gap between jobs. A constant has no guide.
    """
    rows: list[Band] = bands(times) if isinstance(times, Distribution) else exponential_bands(times)
    ends, _, widths = zip(*rows, strict=True)
    guide = array("i")
    if widths != (0,):
        starts = range(0, ROLLS + 1, ROLLS >> GUIDE_BITS)
        guide.extend(min(bisect_right(ends, start), len(rows) - 1) for start in starts)
    return guide, array("q", chain.from_iterable(rows))


def _design(service: Service) -> DesignRules:
    design = service.design or ONE_STEP
    return DesignRules(
        keeps_keys=bool(service.design) or (service.name == FIRST_SERVICE and not service.steps),
        keys_by_operation=design.identity == "operation",
        reserves=design.reserve == "yes",
        reconciles=design.recovery == "reconcile",
        fences=design.fencing == "yes",
        releases_own=design.on_error == "release",
        releases_any=design.on_error == "release-any",
        stores_errors=design.on_error == "store",
        rolls_back_claim=design.transaction != "none",
        rolls_back_effect=design.transaction == "record-and-effect",
        holds=design.busy == "wait",
        acknowledges=design.busy == "acknowledge",
        forwards_key=design.provider_key == "lasting",
        stores=design.stores,
        lease=NEVER if design.recovery == "none" else _whole(service.lease),
        retention=_whole(service.retention),
        reset_at=service.reset_at or 0,
    )


def _may_hold_behind_two(service: Service) -> bool:
    """Return whether a request can wait for a claim while an earlier owner is still running."""
    design = service.design or ONE_STEP
    may_lose_claim = design.recovery != "none" or service.reset_at is not None
    return design.reserve == "yes" and design.busy == "wait" and may_lose_claim


def _guard_rules(layer: Layer) -> GuardRules:
    rules = GuardRules()
    if quota := layer.quota:
        rules.quota, rules.retry_cost, rules.refund = quota.capacity, quota.cost, quota.refund
        throttled_cost = quota.throttled_cost
        rules.throttled_retry_cost = quota.cost if throttled_cost is None else throttled_cost
        rules.refunds_retry = quota.refunds_retry
    if budget := layer.retry_budget:
        rules.budget_millionths, rules.least_budget = round(budget.share * 10**6), budget.least
        rules.counts_waiting_calls = budget.counts_waiting_calls
    if throttling := layer.throttling:
        rules.throttling_tokens = throttling.tokens * THROTTLING_TOKEN
        rules.throttling_refund = int(throttling.ratio * THROTTLING_TOKEN)
    if breaker := layer.breaker:
        rules.breaker_window, rules.opens_at = breaker.of, ceil(breaker.failures * breaker.of)
        rules.trials, rules.reopens_at = breaker.trials, ceil(breaker.failures * breaker.trials)
        rules.open_for = _whole(breaker.open)
    return rules


class _Builder:
    """Builds the rules of one policy in one world. Each method adds rows to their tables."""

    def __init__(self, world: ServiceWorld, stack: Stack) -> None:
        self.rules = rules = _world_rules(world, stack)
        rules.services, rules.links, rules.layers, rules.steps, rules.tables = [], [], [], [], []
        rules.shortest_waits, rules.wait_options = [], []
        rules.bands = array("q")
        self._tables: dict[Distribution | Fraction, int] = {}
        self.table(INSTANT)  # This is row 0, which a step has unless it is given another.
        if world.arrives_at_random:
            rules.gaps = self.table(Fraction(world.job_interval))
        self.graph = graph_of(world)
        self._links, self._layer_count = self.graph.links(stack), 0
        self._undo_links = self.graph.undo_links()
        for link in self._links:
            self.link(link)
        undone = (row for row, link in enumerate(self._links) if link.step and link.step.undo)
        for row, undo_link in zip(undone, self._undo_links, strict=True):
            rules.links[row].undo_link = len(rules.links)
            self.link(undo_link)
        for service in world.every_service:
            self.service(service)
        self.slots(world)
        rules.has_second_calls = any(row.second_call_below for row in rules.layers)
        rules.extra_services = len(rules.services) - 1
        rules.requests_have_timers = any(map(_needs_timers, rules.services))
        rules.listed_layers = min(len(rules.layers), _MOST_LISTS)

    def slots(self, world: ServiceWorld) -> None:
        """Add each slot's effect, the value that it sets, and the harms that are tolerated."""
        rules = self.rules
        effects = {name: row for row, name in enumerate(self.graph.effects)}
        effects |= {graph.OUTBOX_ROW: OUTBOX_ROW, graph.PLACEHOLDER: PLACEHOLDER}
        rules.slot_effects = [effects[name] for name in self.graph.job_slots]
        rules.tolerates, rules.tolerated = bool(world.tolerated), [0] * len(self.graph.effects)
        for effect, harm in world.tolerated:
            rules.tolerated[effects[effect]] |= 1 << HARMS.index(harm)
        values = self.graph.values[FIRST_SERVICE]
        first_slots = {value: slot for slot, value in reversed(values.items())}
        rules.value_slots = [0] * (max(values, default=-1) + 1)
        for slot, value in values.items():
            rules.value_slots[slot] = first_slots[value]
        rules.expected_effects = self.graph.expected_effects
        rules.extra_slots = len(rules.slot_effects) - 1
        rules.extra_effects = len(self.graph.effects) - 1
        rules.max_open_jobs = min(MAX_CALLS, MAX_OPEN_SLOTS // len(rules.slot_effects))

    def table(self, times: Distribution | Fraction) -> int:
        """Return the row of a distribution's table, which is added if it is new."""
        rules = self.rules
        row = self._tables.setdefault(times, len(rules.tables))
        if row == len(rules.tables):
            guide, columns = table_columns(times)
            first_low, first_band = columns[1], len(rules.bands) // 3
            rules.tables.append(DrawTable(not guide, first_low, first_band, guide))
            rules.bands += columns
        return row

    def link(self, link: graph.Link) -> None:
        """Add a link, and the layers that call through it."""
        rules, stack = self.rules, link.stack
        sources = {"forwarded": FORWARDED, "per-operation": PER_JOB} if link.caller else {}
        source = sources.get(stack.key, 0)
        service = list(self.graph.services).index(link.callee.name)
        keys_by_entity = stack.key == "per-entity"
        depth = None if source or keys_by_entity else stack.key_depth
        link_row = LinkRules(len(rules.layers), service, key_source=source, is_undo=link.is_undo)
        link_row.keys_each_send = depth == len(stack.layers)
        if link.caller and link.step and link.step.call and not link.is_undo:
            link_row.must_succeed = link.step.on_failure == "throw"
            groups = (step.parallel for step in every_step(link.caller.steps))
            link_row.is_parallel = any(call is link.step for calls in groups for call in calls)
        rules.links.append(link_row)
        for place, layer in enumerate(stack.layers):
            row = self.layer(layer)
            row.link, row.makes_key = len(rules.links) - 1, place == depth
            row.is_outermost, row.is_innermost = place == 0, place == len(stack.layers) - 1
            row.keys_by_entity = keys_by_entity and row.is_outermost
            if second := layer.second_call:
                row.second_call_below = _threshold(second.chance)
                row.second_call_delay = self.table(second.after)
                row.second_call_keeps_key = row.makes_key and layer.key != "per-call"
            if row.is_innermost:
                _watch_workers(row, layer, link.callee)
            rules.layers += [row] if layer.hedge is None else _fan_and_branch(row, layer.hedge)
            self._layer_count += 1

    def waits(self, layer: Layer, after: str | None = None) -> tuple[int, int]:
        """Add a layer's waits between attempts, and return the first and the last of their rows."""
        rules, first_wait = self.rules, len(self.rules.shortest_waits)
        for low, high in layer.first_waits(layer.attempts, after):
            rules.shortest_waits.append(_whole(low))
            rules.wait_options.append(_whole(high) - _whole(low) + 1)
        return first_wait, len(rules.shortest_waits) - 1

    def layer(self, layer: Layer) -> LayerRules:
        """Return a layer's rules, and add its waits and its guards."""
        first_wait, last_wait = self.waits(layer)
        retry_on = sum(1 << _answer(word) for word in set(layer.retry_on))
        if retry_on & (1 << UNAVAILABLE):
            retry_on |= 1 << REFUSED
            if layer.retries_broken:
                retry_on |= 1 << BROKEN
        if retry_on & (1 << BROKEN):
            retry_on |= 1 << DISCONNECTED
        is_guarded = shares_anything(layer)
        instances = layer.instances if is_guarded else 0
        row = LayerRules(
            attempts=layer.attempts or NEVER,
            timeout=_whole(layer.timeout),
            deadline=_whole(layer.deadline),
            retry_on=retry_on,
            number=self._layer_count,
            ignores_crashes=not layer.hears_crashes,
            beats_every=_whole(layer.heartbeat.every) if layer.heartbeat else 0,
            beat_timeout=_whole(layer.heartbeat.timeout) if layer.heartbeat else 0,
            hears_failures=layer.hears_failures,
            accepts_late_acks=layer.accepts_late_acks,
            stops_when_abandoned=layer.stops_when_abandoned,
            timeout_answer=_answer(layer.timeout_answer),
            succeeds_past_deadline=layer.succeeds_past_deadline,
            is_guarded=is_guarded,
            guards_attempts=bool(layer.breaker or layer.throttling),
            honours_retry_after=layer.honours_retry_after,
            extra_instances=max(instances - 1, 0),
            first_guards=self.rules.guard_count,
            guards=_guard_rules(layer),
            first_wait=first_wait,
            last_wait=last_wait,
        )
        if other := layer.backoff_after:
            row.other_waits_after = _answer(other.answer)
            row.first_other_wait, row.last_other_wait = self.waits(layer, other.answer)
        self.rules.guard_count += instances
        return row

    def service(self, service: Service) -> None:
        """Add a service, and the steps of its handler."""
        links = (link for link in self._links if link.callee.name == service.name)
        callers = [layer for link in links for layer in link.stack.layers]
        kills, stalls, incident = service.kills, service.stalls, service.incident
        beats = any(layer.heartbeat for layer in callers)
        row = ServiceRules(
            request_lost_below=_threshold(service.request_loss),
            ack_lost_below=_threshold(service.ack_loss),
            unavailable_below=_threshold(service.unavailable),
            workers=_whole(service.workers),
            queue_limit=_whole(service.queue),
            delay=self.table(service.delay),
            has_delay=service.delay.longest != 0,
            first_step=len(self.rules.steps),
            drops_abandoned=service.drop_abandoned,
            crashes_silently=service.crashes == "silent",
            error_answer=_answer(service.error_answer),
            request_outage=_span_rules(service.request_outage),
            ack_outage=_span_rules(service.ack_outage),
            slowdown=_span_rules(service.slowdown),
            pause=_span_rules(service.pause),
            design=_design(service),
            has_steps=bool(service.steps),
            is_interruptible=bool(kills or stalls or service.renew or service.cancels or beats),
            cancels=service.cancels,
            counts_handlers=service.wakes_held_requests and _may_hold_behind_two(service),
            renews_every=whole_ticks(service.renew) or 0,
            is_lifo=service.order == "lifo",
            max_wait=whole_ticks(service.max_wait) or 0,
            incident=_span_rules(incident),
            incident_refuses_below=_threshold(incident.unavailable if incident else None),
            incident_throws_below=_threshold(incident.error if incident else None),
            breaks_below=_threshold(service.connection_breaks),
            checkpoints_by_job=not service.design
            and any(step.checkpoint for step in every_step(service.steps)),
            has_joins=any(step.parallel for step in every_step(service.steps)),
            takes_undos=any(link.callee.name == service.name for link in self._undo_links),
        )
        if limit := service.rate_limit:
            row.units_per_token, row.units_per_tick = Fraction(limit.interval).as_integer_ratio()
            row.most_units = row.units_per_token * limit.burst
        if kills:
            row.kill_gaps, row.grace = self._gaps(kills.every), _whole(kills.grace)
        if stalls:
            row.stall_gaps, row.stall_lengths = self._gaps(stalls.every), self.table(stalls.length)
        self.rules.services.append(row)
        if service.steps:
            steps = list(self._steps(service, callers))
        else:
            steps = self._short_form(service, callers)
        if service.throws_early:
            works = [each.name for each in self.graph.steps[service.name] if each.step.work]
            first_salt = salt(service.name, works[0]) if works else steps[0].salt
            first_work = next(step for step in steps if step.salt == first_salt)
            first_work.incident_applies = first_work.may_fail = True
        self.rules.steps += [*steps, StepRules(ANSWER)]
        if any(step.undo for step in service.calls):
            row.undoes_from = len(self.rules.steps) - 1
            self.rules.steps += [StepRules(WORK), StepRules(UNDO)]

    def _gaps(self, mean: Ticks) -> int:
        """Return the row of a table of exponential gaps."""
        return self.table(Distribution("exponential", (mean,)))

    def _work(self, work: Distribution, callers: list[Layer]) -> int:
        """Return the table of a work time. One that was never measured outlasts every timeout."""
        if work.unseen is not None:
            for layer in callers:
                work = work.outlasting(whole_ticks(layer.timeout))
                work = work.outlasting(whole_ticks(layer.deadline))
        return self.table(work)

    def _short_form(self, service: Service, callers: list[Layer]) -> list[StepRules]:
        """Return the steps of a handler that has one effect. One roll picks how it ends."""
        chances = accumulate(chance or 0 for chance in service.endings)
        early_error, error, crash, early_crash = map(_threshold, chances)
        place = self.graph.places.index(graph.Place(service.name, graph.BEFORE_EFFECT))
        work = StepRules(WORK, self._work(service.work, callers), place=place)
        return [
            _failing(work, 0, early_error, crash, early_crash),
            _failing(StepRules(EFFECT, place=place + 1), early_error, error, error, crash),
            StepRules(COMMIT),
        ]

    def _steps(self, service: Service, callers: list[Layer]) -> Iterator[StepRules]:
        """Yield the steps of a handler that lists them."""
        unrolled = self.graph.steps[service.name]
        first_link = next((n for n, link in enumerate(self._links) if link.is_from(service)), 0)
        if not unrolled[0].step.work:
            yield StepRules(WORK)
        for step, name, link, first_slot, end_slot, place in unrolled:
            row = StepRules(_STEP_KINDS[step.action], salt=salt(service.name, name), place=place)
            row.link, row.first_slot, row.end_slot = first_link + link, first_slot, end_slot
            if step.work:
                row.table = self._work(step.work, callers)
            row.overwrites = _OVERWRITES[step.overwrites]
            if step.call and self.rules.links[row.link].is_parallel:
                yield row
                continue
            if step.call or step.parallel:
                yield row
                throws = step.on_failure == "throw"
                row = StepRules(WORK, salt=row.salt, throws_if_call_failed=throws, place=place)
            error = _threshold(step.error)
            crash = _threshold((step.error or 0) + (step.crash or 0))
            yield _failing(row, 0, error, error, crash)
            if step.checkpoint:
                yield StepRules(WORK)
        if not any(step.commit for step in service.steps):
            yield StepRules(COMMIT)


def _needs_timers(service: ServiceRules) -> bool:
    """Return whether a request to this service may set a timer."""
    may_park = service.has_steps or service.counts_handlers
    return bool(may_park or service.is_interruptible or service.max_wait or service.breaks_below)


def _watch_workers(row: LayerRules, layer: Layer, callee: Service) -> None:
    """Set the rules of an innermost layer. Each stays 0 where it could change nothing."""
    row.times_first_beat = bool(layer.heartbeat) and layer.times_first_beat
    row.stops_clock_in_queue = layer.timeout_from == "taken" and callee.workers is not None
    row.loses_crashed_jobs = layer.loses_crashed_jobs and callee.may_crash
    if row.loses_crashed_jobs:
        row.retry_on &= ~(1 << BROKEN)


def _fan_and_branch(row: LayerRules, hedge: Ticks) -> list[LayerRules]:
    """Return the two rows of a layer that hedges: one fans out, and one makes each attempt."""
    fan = replace(row, fans_out=1, timeout=_whole(hedge), is_innermost=0, guards_attempts=0)
    fan.times_first_beat = 0
    branch = replace(row, is_a_branch=1, attempts=1, deadline=NEVER, timeout_answer=TIMEOUT)
    branch.second_call_below = branch.keys_by_entity = 0
    return [fan, replace(branch, is_guarded=0, makes_key=0, is_outermost=0)]


def _failing(
    step: StepRules, error_from: int, error_to: int, crash_from: int, crash_to: int
) -> StepRules:
    """Give a step the ranges of rolls in which it throws, and in which it crashes."""
    step.error_from, step.error_to = error_from, error_to
    step.crash_from, step.crash_to = crash_from, crash_to
    step.may_fail = error_from < error_to or crash_from < crash_to or step.throws_if_call_failed
    return step


def _world_rules(world: ServiceWorld, stack: Stack) -> Rules:
    surge, disturbances = _span_rules(world.surge), world.disturbances
    surge.start, surge.end = max(surge.start, 1), max(surge.end, 1)  # no job is ready sooner
    return Rules(
        job_count=world.jobs,
        job_interval=_whole(world.job_interval),
        arrives_at_random=world.arrives_at_random,
        jobs_share_state=jobs_share_state(world, stack),
        entities=world.entities if world.entities and uses_entities(world, stack) else 0,
        is_ordered=bool(world.entities) and stack.is_ordered,
        horizon=_whole(world.horizon),
        affordable=NEVER if world.budget is None else world.budget // stack.cost,
        cost=stack.cost,
        disturbance_starts=min((span.start for span in disturbances), default=0),
        disturbance_ends=max((span.end for span in disturbances), default=0),
        surge_length=(surge.end - surge.start) * surge.thousandths // 1000,
        surge=surge,
        second=max(nearest_tick(world.ticks_a_second), 1),
    )


def rules_of(world: ServiceWorld, stack: Stack) -> Rules:
    """Return the rules of a policy in a world, or raise ValueError if they do not fit in a Sim."""
    rules = _Builder(world, stack).rules
    for name, most_rows in _TABLE_SIZES.items():
        if len(getattr(rules, name)) > most_rows:
            raise ValueError(f"it has too many different times or waits to hold ({name})")
    if rules.guard_count > MAX_GUARDS:
        raise ValueError(f"its layers have more than the limit of {MAX_GUARDS:,} instances")
    return rules
