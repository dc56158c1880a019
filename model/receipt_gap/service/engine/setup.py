"""From a world and a stack to the whole numbers that a run reads."""

from array import array
from bisect import bisect_right
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, chain
from math import ceil

from receipt_gap.backoff import nearest_tick
from receipt_gap.fields import shares_anything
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
from receipt_gap.service.engine.kinds import REFUSED, UNAVAILABLE
from receipt_gap.service.engine.memory import NEVER
from receipt_gap.service.engine.rules import (
    ANSWER,
    COMMIT,
    EFFECT,
    GUIDE_BITS,
    WORK,
    DesignRules,
    LayerRules,
    Link,
    Rules,
    ServiceRules,
    Step,
    Stretch,
    Table,
)
from receipt_gap.service.engine.state import Sim, State
from receipt_gap.service.mechanisms.guards import Guards, guards_of
from receipt_gap.service.spec import RETRIABLE, Layer, Service, ServiceWorld, Span, Stack, jobs_meet

# With no design given, work takes no time, so there is never a claim to meet.
ONE_STEP = Design(reserve="no")
_MOST_LISTS = 8  # of timeouts; each is looked at whenever time passes


def _whole(ticks: Ticks | None) -> int:
    whole = whole_ticks(ticks)
    return NEVER if whole is None else whole


def _below(chance: Fraction | None) -> int:
    return ceil((chance or 0) * ROLLS)


def _answer(word: str) -> int:
    return 1 + RETRIABLE.index(word)


def _stretch(span: Span | None) -> Stretch:
    return Stretch(span.start, span.end, nearest_tick(1000 * span.factor)) if span else Stretch()


@lru_cache(maxsize=64)
def _columns(times: Distribution | Fraction) -> tuple["array[int]", ...]:
    """A guide, and each band's end, low and width. A lone number is the mean gap between jobs."""
    own: list[Band] = bands(times) if isinstance(times, Distribution) else exponential_bands(times)
    ends, _, widths = zip(*own, strict=True)
    starts = range(0, ROLLS + 1, ROLLS >> GUIDE_BITS) if widths != (0,) else range(0)
    guide = (min(bisect_right(ends, start), len(own) - 1) for start in starts)
    return array("i", guide), array("q", chain.from_iterable(own))


def _design(service: Service) -> DesignRules:
    design = service.design or ONE_STEP
    return DesignRules(
        keeps_keys=True,
        files_by_operation=design.identity == "operation",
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


class _Builder:
    """Each method adds rows to the rules' tables."""

    def __init__(self, world: ServiceWorld, stack: Stack) -> None:
        self.rules = rules = _world_rules(world, stack)
        rules.services, rules.links, rules.layers, rules.steps, rules.tables = [], [], [], [], []
        rules.shortest_waits, rules.wait_options = [], []
        rules.bands = array("q")
        self.guards: list[Guards] = []
        self._tables: dict[Distribution | Fraction, int] = {}
        if world.arrives_at_random:
            rules.gaps = self.table(Fraction(world.job_interval))
        self.link(stack, 0)
        self.service(world.every_service[0], stack.layers)
        rules.listed_layers = min(len(rules.layers), _MOST_LISTS)
        rules.guard_count = len(self.guards)

    def table(self, times: Distribution | Fraction) -> int:
        rules = self.rules
        if times not in self._tables:
            guide, own = _columns(times)
            self._tables[times] = len(rules.tables)
            rules.tables.append(Table(not guide, own[1], len(rules.bands) // 3, guide))
            rules.bands += own
        return self._tables[times]

    def link(self, stack: Stack, service: int) -> None:
        rules, depth = self.rules, stack.key_depth
        rules.links.append(Link(len(rules.layers), service, depth == len(stack.layers)))
        for place, layer in enumerate(stack.layers):
            own = self.layer(layer)
            own.link, own.makes_key = len(rules.links) - 1, place == depth
            own.is_outermost, own.is_innermost = place == 0, place == len(stack.layers) - 1

    def layer(self, layer: Layer) -> LayerRules:
        rules, first_wait = self.rules, len(self.rules.shortest_waits)
        for low, high in layer.first_waits(layer.attempts):
            rules.shortest_waits.append(_whole(low))
            rules.wait_options.append(_whole(high) - _whole(low) + 1)
        retry_on = sum(1 << _answer(word) for word in set(layer.retry_on))
        own = LayerRules(
            attempts=layer.attempts or NEVER,
            timeout=_whole(layer.timeout),
            deadline=_whole(layer.deadline),
            retry_on=retry_on | (retry_on >> UNAVAILABLE & 1) << REFUSED,
            hears_failures=layer.hears_failures,
            accepts_late_acks=layer.accepts_late_acks,
            stops_when_abandoned=layer.stops_when_abandoned,
            timeout_answer=_answer(layer.timeout_answer),
            succeeds_past_deadline=layer.succeeds_past_deadline,
            is_guarded=shares_anything(layer),
            first_wait=first_wait,
            last_wait=len(rules.shortest_waits) - 1,
        )
        rules.layers.append(own)
        self.guards.append(guards_of(layer))
        return own

    def service(self, service: Service, callers: tuple[Layer, ...]) -> None:
        own = ServiceRules(
            request_lost_below=_below(service.request_loss),
            ack_lost_below=_below(service.ack_loss),
            unavailable_below=_below(service.unavailable),
            workers=_whole(service.workers),
            queue_room=_whole(service.queue),
            delay=self.table(service.delay),
            least_delay=service.delay.longest != 0,
            first_step=len(self.rules.steps),
            drops_abandoned=service.drop_abandoned,
            crashes_silently=service.crashes == "silent",
            error_answer=_answer(service.error_answer),
            request_outage=_stretch(service.request_outage),
            ack_outage=_stretch(service.ack_outage),
            slowdown=_stretch(service.slowdown),
            pause=_stretch(service.pause),
            design=_design(service),
        )
        self.rules.services.append(own)
        work = service.work
        for layer in callers:
            work = work.outlasting(whole_ticks(layer.timeout)).outlasting(
                whole_ticks(layer.deadline)
            )
        # One roll picks among the four endings.
        early_error, error, crash, early_crash = map(_below, accumulate(service.endings))
        self.rules.steps += [
            _step(WORK, (0, early_error), (crash, early_crash), self.table(work)),
            _step(EFFECT, (early_error, error), (error, crash)),
            Step(COMMIT),
            Step(ANSWER),
        ]


def _step(kind: int, error: tuple[int, int], crash: tuple[int, int], table: int = 0) -> Step:
    return Step(kind, table, 0, *error, *crash, may_fail=error[0] < error[1] or crash[0] < crash[1])


def _world_rules(world: ServiceWorld, stack: Stack) -> Rules:
    surge = _stretch(world.surge)
    surge.start, surge.end = max(surge.start, 1), max(surge.end, 1)  # no job is ready sooner
    return Rules(
        job_count=world.jobs,
        job_interval=_whole(world.job_interval),
        arrives_at_random=world.arrives_at_random,
        jobs_meet=jobs_meet(world, stack),
        horizon=_whole(world.horizon),
        affordable=NEVER if world.budget is None else world.budget // stack.cost,
        cost=stack.cost,
        disturbed_at=min((span.start for span in world.disturbances), default=0),
        calm_at=max((span.end for span in world.disturbances), default=0),
        surge_length=(surge.end - surge.start) * surge.thousandths // 1000,
        surge=surge,
    )


def new_sim(world: ServiceWorld, stack: Stack) -> Sim:
    built = _Builder(world, stack)
    return Sim(built.rules, State(guards=built.guards))
