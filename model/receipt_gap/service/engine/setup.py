"""From a world and a stack to the whole numbers that a run reads."""

from array import array
from bisect import bisect_right
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from math import ceil

from receipt_gap.clients import nearest_tick
from receipt_gap.lab.designs import Design
from receipt_gap.service.distributions import (
    ROLLS,
    Band,
    Distribution,
    Ticks,
    bands,
    exponential_bands,
    whole_ticks,
)
from receipt_gap.service.engine.events import NOTHING
from receipt_gap.service.engine.state import (
    GUIDE_BITS,
    NEVER,
    REFUSED,
    UNAVAILABLE,
    DesignRules,
    LayerRules,
    Sim,
    Stretch,
    Table,
)
from receipt_gap.service.spec import RETRIABLE, Layer, Quota, Service, Span, Stack, jobs_meet

# With no design given, work takes no time, so there is never a claim to meet.
ONE_STEP = Design(reserve="no")


def _whole(ticks: Ticks | None) -> int:
    whole = whole_ticks(ticks)
    return NEVER if whole is None else whole


def _below(chance: Fraction | None) -> int:
    return ceil((chance or 0) * ROLLS)


def _answer(word: str) -> int:
    return 1 + RETRIABLE.index(word)


def _stretch(span: Span | None) -> Stretch:
    return Stretch(span.start, span.end, nearest_tick(1000 * span.factor)) if span else Stretch()


def _table(own: list[Band]) -> Table:
    ends, lows, widths = map(list, zip(*own, strict=True))
    starts = range(0, ROLLS + 1, ROLLS >> GUIDE_BITS) if widths != [0] else range(0)
    guide = [min(bisect_right(ends, start), len(own) - 1) for start in starts]
    return Table(int(not guide), array("q", guide), ends, lows, widths)


@lru_cache(maxsize=64)
def _times(distribution: Distribution) -> Table:
    return _table(bands(distribution))


@lru_cache(maxsize=64)
def _gaps(mean: Ticks) -> Table:
    return _table(exponential_bands(Fraction(mean)))


def _layer(layer: Layer, first_wait: int, waits: int) -> LayerRules:
    capacity, cost, refund, refunds_retry = layer.quota or Quota(0, 0, 0)
    retry_on = sum(1 << _answer(word) for word in set(layer.retry_on))
    return LayerRules(
        attempts=layer.attempts or NEVER,
        timeout=_whole(layer.timeout),
        deadline=_whole(layer.deadline),
        retry_on=retry_on | (retry_on >> UNAVAILABLE & 1) << REFUSED,
        timeout_answer=_answer(layer.timeout_answer),
        succeeds_past_deadline=layer.succeeds_past_deadline,
        hears_failures=layer.hears_failures,
        accepts_late_acks=layer.accepts_late_acks,
        stops_when_abandoned=layer.stops_when_abandoned,
        capacity=capacity,
        cost=cost,
        refund=refund,
        refund_after_retry=cost if refunds_retry else refund,
        first_wait=first_wait,
        last_wait=first_wait + waits - 1,
    )


def _design(world: Service, design: Design) -> DesignRules:
    return DesignRules(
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
        lease=NEVER if design.recovery == "none" else _whole(world.receiver.lease),
        retention=_whole(world.retention),
        reset_at=world.reset_at or 0,
    )


def new_sim(world: Service, stack: Stack) -> Sim:
    receiver, surge = world.receiver, _stretch(world.surge)
    surge.start, surge.end = max(surge.start, 1), max(surge.end, 1)  # no job is ready sooner
    design = receiver.design or ONE_STEP
    waits = [layer.wait_table[: layer.attempts] for layer in stack.layers]
    rounded = [(_whole(low), _whole(high)) for table in waits for low, high in table]
    first_waits = accumulate(map(len, waits), initial=0)
    key_depth = NOTHING if stack.key_depth is None else stack.key_depth
    early_error, late_error, crash, early_crash = accumulate(receiver.endings)
    work = receiver.work
    for layer in stack.layers:
        work = work.outlasting(whole_ticks(layer.timeout)).outlasting(whole_ticks(layer.deadline))
    sim = Sim(
        job_count=world.jobs,
        job_interval=_whole(world.job_interval),
        arrives_at_random=world.arrives_at_random,
        jobs_meet=jobs_meet(world, stack),
        horizon=_whole(world.horizon),
        affordable=NEVER if world.budget is None else world.budget // stack.cost,
        cost=stack.cost,
        request_lost_below=_below(world.request_loss),
        ack_lost_below=_below(world.ack_loss),
        least_delay=world.delay.longest != 0,
        unavailable_below=_below(receiver.unavailable),
        early_error_below=_below(early_error),
        late_error_below=_below(late_error),
        crash_below=_below(crash),
        early_crash_below=_below(early_crash),
        crashes_silently=receiver.crashes == "silent",
        error_answer=_answer(receiver.error_answer),
        disturbed_at=min((span.start for span in world.disturbances), default=0),
        workers=_whole(receiver.workers),
        queue_room=_whole(receiver.queue),
        drops_abandoned=receiver.drop_abandoned,
        calm_at=max((span.end for span in world.disturbances), default=0),
        surge_length=(surge.end - surge.start) * surge.thousandths // 1000,
        innermost=len(stack.layers) - 1,
        key_depth=key_depth,
        keeper_depth=min(key_depth, 0) if design.identity == "operation" else key_depth,
        surge=surge,
        slowdown=_stretch(receiver.slowdown),
        pause=_stretch(receiver.pause),
        request_outage=_stretch(world.request_outage),
        ack_outage=_stretch(world.ack_outage),
        design=_design(world, design),
        layers=list(map(_layer, stack.layers, first_waits, map(len, waits))),
        delay=_times(world.delay),
        processing=_times(work),
        shortest_waits=[low for low, _ in rounded],
        wait_options=[high - low + 1 for low, high in rounded],
    )
    if world.arrives_at_random:
        sim.gaps = _gaps(world.job_interval)
    return sim
