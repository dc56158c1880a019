"""Random graphs of services, for property tests.

Times are so fine that two things never happen in one tick by chance. Some tests name a graph by its
seed, so a change here must keep the order of the draws.
"""

from dataclasses import replace
from fractions import Fraction
from random import Random

from receipt_gap.backoff import Backoff
from receipt_gap.fields import values_of
from receipt_gap.lab.designs import CHOICES, NAMED, Design
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.graph import graph_of
from receipt_gap.service.mechanisms import Breaker, Quota, RateLimit, RetryBudget, Throttling
from receipt_gap.service.receivers import (
    ENDINGS,
    LOSSES,
    RECEIVER_CHANCES,
    Hop,
    Incident,
    Kills,
    Receiver,
    ScaledSpan,
    Service,
    Span,
    Stalls,
    Step,
)
from receipt_gap.service.senders import FAILURES, BackoffAfter, Heartbeat, Layer, SecondCall, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst.copies import map_layers, map_services, map_steps
from strategies import workable


class Drawer(Random):
    """A seeded source of random services and layers, which uses every feature of the model."""

    unit = 10**7

    def __init__(self, seed):
        super().__init__(seed)
        # The features of service-3 use a separate generator, so that they shift no other draw.
        self.later_draws = Random(f"service-3 {seed}")

    def maybe(self, chance, make, otherwise=None):
        return make() if self.random() < chance else otherwise

    def time(self, low, high):
        return self.randrange(low * self.unit + 1, high * self.unit)

    def times(self, longest):
        low = self.time(0, longest)
        return Distribution("uniform", (low, low + self.time(0, longest)))

    def chance(self):
        return self.choice([Fraction(0), Fraction(0), Fraction(0), Fraction(1, 8), Fraction(1, 4)])

    def span(self, kind=Span, *more):
        start = self.time(0, 150)
        return self.maybe(0.12, lambda: kind(start, start + self.time(0, 60), *more))

    def design(self, has_steps):
        switches = {switch: self.choice(values) for switch, values in CHOICES.items()}
        design = workable(Design(**switches, stores=self.choice([1, 1, 1, 2])))
        design = self.choice([design, self.choice(list(NAMED.values()))])
        provider = "none" if has_steps else design.provider_key.replace("expiring", "none")
        return replace(design, admission="atomic", provider_key=provider)

    def layer(self, key, is_innermost):
        base = Fraction(self.time(0, 8))
        beat = Heartbeat(self.time(1, 4), self.time(3, 12))
        layer = Layer(
            "layer",
            attempts=self.randint(1, 3),
            timeout=self.time(2, self.choice([15, 60, 200])),
            deadline=self.maybe(0.15, lambda: self.time(5, 90)),
            backoff=Backoff(base, jitter=(Fraction(1, 2), Fraction(1))),
            retry_on=self.maybe(0.3, lambda: tuple(self.sample(FAILURES, 2)), FAILURES),
            hears_failures=self.random() < 0.8,
            hears_crashes=self.random() < 0.8,
            accepts_late_acks=self.random() < 0.4,
            stops_when_abandoned=self.random() < 0.5,
            timeout_answer=self.choice(["timeout", "timeout", "unavailable"]),
            quota=self.maybe(0.1, lambda: Quota(self.randint(0, 9), 2, 1)),
            heartbeat=beat if is_innermost and self.random() < 0.2 else None,
            key=key,
            retry_budget=self.maybe(0.15, lambda: RetryBudget(Fraction(1, 2), self.randint(0, 2))),
            throttling=self.maybe(0.1, lambda: Throttling(4, Fraction(1, 2))),
            breaker=self.maybe(0.15, lambda: Breaker(Fraction(1, 2), 3, self.time(5, 60), 2)),
            instances=self.choice([1, 1, 3]),
            hedge=self.maybe(0.2, lambda: self.time(1, 15)),
            honours_retry_after=self.random() < 0.5,
            retries_broken=self.random() < 0.9,
        )
        return self.with_later_rules(layer)

    def with_later_rules(self, layer):
        later = self.later_draws
        other_waits = replace(layer.backoff, base=Fraction(later.randrange(1, 20 * self.unit)))
        after = BackoffAfter(later.choice(["throttled", "refused", "error"]), other_waits)
        return replace(
            layer,
            timeout_from=later.choice(["sent", "taken"]),
            loses_crashed_jobs=later.random() < 0.2,
            backoff_after=after if later.random() < 0.3 else None,
            quota=layer.quota
            and replace(layer.quota, throttled_cost=1, refunds_retry=later.random() < 0.5),
        )

    def stack(self, keys):
        count = self.choice([1, 1, 2])
        keyed = self.randrange(count)
        layer_keys = [self.choice(keys) if place == keyed else "none" for place in range(count)]
        return Stack(
            "drawn", tuple(self.layer(key, n == count - 1) for n, key in enumerate(layer_keys))
        )

    def step(self, callees, design, is_inner=False):
        kinds = ["work", "work", "effect", "effect"]
        if callees:
            kinds += ["call", "call", "outbox"]
        if design and design.reserve == "yes":
            kinds.append("checkpoint")
        if not is_inner:
            kinds.append("repeat")
        kind, faults = self.choice(kinds), {"error": self.chance(), "crash": self.chance()}
        if kind in ("call", "outbox"):
            keys = ["forwarded", "forwarded", "per-operation", "per-call", "per-attempt", "none"]
            goes_on = {"on_failure": "continue"} if kind == "call" and self.random() < 0.2 else {}
            return Step(**{kind: self.choice(callees)}, via=self.stack(keys), **goes_on, **faults)
        if kind == "repeat":
            inner = tuple(self.step(callees, design, True) for _ in range(self.randint(1, 3)))
            return Step(repeat=self.randint(1, 3), steps=inner, **faults)
        value = {"work": self.times(8), "effect": self.choice("abc"), "checkpoint": True}[kind]
        return Step(**{kind: value}, **faults)

    def service(self, name, callees):
        has_steps = bool(callees) or self.random() < 0.4
        design = self.maybe(0.8, lambda: self.design(has_steps))
        handler = {"processing": self.times(12), "error_after_effect": self.chance()}
        handler |= {"crash": self.chance(), "crash_before_effect": self.chance() / 2}
        if has_steps:
            steps = [self.step(callees, design) for _ in range(self.randint(1, 4))]
            steps.insert(self.randint(0, len(steps)), Step(effect=name, error=self.chance()))
            if design and self.random() < 0.4:
                steps.insert(self.randint(0, len(steps)), Step(commit=True, crash=self.chance()))
            handler = {"steps": tuple(steps)}
        workers = self.maybe(0.25, lambda: self.randint(1, 3))
        # Without some work first, the order of two handlers that start in one tick would matter.
        if workers and has_steps:
            handler["steps"] = (Step(work=self.times(2)), *handler["steps"])
        return Service(
            name=name,
            **handler,
            design=design,
            lease=self.time(1, self.choice([20, 2000])),
            retention=self.maybe(0.3, lambda: self.time(1, self.choice([40, 4000]))),
            reset_at=self.maybe(0.1, lambda: self.time(1, 100)),
            renew=self.maybe(0.15, lambda: self.time(1, 6)),
            kills=self.maybe(0.15, lambda: Kills(self.time(10, 80), self.time(0, 4))),
            stalls=self.maybe(0.15, lambda: Stalls(self.time(5, 40), self.times(10))),
            cancels=self.random() < 0.2,
            crashes=self.choice(["heard", "heard", "silent"]),
            error_answer=self.choice(["error", "error", "unavailable"]),
            unavailable=self.chance() / 2,
            request_loss=self.chance() / 2,
            ack_loss=self.chance(),
            workers=workers,
            queue=workers and self.maybe(0.5, lambda: self.randint(0, 3)),
            drop_abandoned=bool(workers) and self.random() < 0.4,
            order=self.choice(["fifo", "lifo"]),
            max_wait=workers and self.maybe(0.4, lambda: self.time(1, 20)),
            rate_limit=self.maybe(0.15, lambda: RateLimit(Fraction(self.time(3, 90), 3), 2)),
            incident=self.span(Incident, Fraction(1), Fraction(1, 3), Fraction(1, 2)),
            delay=self.times(1),
            pause=self.span(),
            slowdown=self.span(ScaledSpan, Fraction(3)),
            request_outage=self.span(),
            ack_outage=self.span(),
        )


class CarefulDrawer(Drawer):
    """Draws mostly sound keys and designs, so many graphs are safe, and coarse times that tie."""

    unit = 2

    def design(self, has_steps):
        sound = NAMED[self.choice(["unique-row", "stored-errors", "fenced", "ledger"])]
        return self.choice([sound, sound, super().design(has_steps)])

    def stack(self, keys):
        return super().stack(keys[:2] if self.random() < 0.85 else keys)


class BackloggedDrawer(CarefulDrawer):
    """Gives every service one worker and few faults, so that queueing decides the verdict."""

    def service(self, name, callees):
        service = super().service(name, callees)
        calm = dict.fromkeys(("kills", "stalls", "pause", "slowdown", "reset_at", "rate_limit"))
        return replace(service, workers=1, drop_abandoned=self.later_draws.random() < 0.5, **calm)

    def layer(self, key, is_innermost):
        return replace(super().layer(key, is_innermost), deadline=None, hedge=None)


class CalmDrawer(Drawer):
    """Has rare faults, long timeouts and nothing shared, so most harmed jobs have one fault."""

    def chance(self):
        return super().chance() / 8

    def layer(self, key, is_innermost):
        shared = dict.fromkeys(("quota", "retry_budget", "throttling", "breaker"))
        patient = {"timeout": self.time(300, 3000), "deadline": None, "heartbeat": None}
        return replace(super().layer(key, is_innermost), **shared, **patient, hedge=None)

    def service(self, name, callees):
        limits = ("workers", "queue", "max_wait", "rate_limit", "reset_at", "kills", "stalls")
        spans = ("incident", "request_outage", "ack_outage")
        calm = dict.fromkeys((*limits, *spans))
        return replace(super().service(name, callees), **calm, drop_abandoned=False)


class TakeoverDrawer(CalmDrawer):
    """Has short leases and timeouts, so a retry often reconciles while the first run goes on."""

    def chance(self):
        return super().chance() * 4

    def design(self, has_steps):
        reconciles = {"reserve": "yes", "recovery": "reconcile", "transaction": "none"}
        return replace(super().design(has_steps), **reconciles, stores=1)

    def layer(self, key, is_innermost):
        return replace(super().layer(key, is_innermost), attempts=3, timeout=self.time(4, 25))

    def service(self, name, callees):
        return replace(super().service(name, callees), lease=self.time(1, 6), renew=None)


def drawn_graph(seed, jobs=12, drawer=Drawer):
    """Return the world and the policy that a seed gives."""
    draw = drawer(seed)
    names = ["receiver", "second", "third"][: draw.randint(1, 3)]
    first, *others = (draw.service(name, names[n + 1 :]) for n, name in enumerate(names))
    keys = ["per-operation"] * 4 + ["per-call", "per-attempt", "none"]
    world = ServiceWorld(
        jobs,
        draw.time(1, 25),
        horizon=draw.maybe(0.1, lambda: draw.time(50, 300)),
        budget=draw.maybe(0.05, lambda: draw.randint(0, 2 * jobs)),
        receiver=Receiver(**values_of(first, Receiver)),
        services=tuple(others),
        ticks_a_second=Fraction(draw.time(5, 10)),
        **values_of(first, Hop),
    )
    return world, draw.stack(keys if first.design or first.steps else ["none"])


class _Enricher:
    """Adds second calls, entities, parallel calls, undo and broken connections to a drawn graph."""

    def __init__(self, draw, has_entities):
        self.draw, self.has_entities, self.services = draw, has_entities, {}

    def layer(self, layer):
        draw = self.draw
        if self.has_entities and layer.key != "none" and draw.random() < 0.2:
            layer = replace(layer, key="per-entity")
        if draw.random() < 0.2:
            second = SecondCall(max(draw.chance(), Fraction(1, 32)), draw.times(10))
            layer = replace(layer, delivers_twice=True, second_call=second)
        return layer

    def stack(self, stack):
        return replace(stack, layers=tuple(map(self.layer, stack.layers)))

    def call(self, step):
        is_reversible = step.call and not self.services[step.call].why_irreversible
        has_undo = is_reversible and self.draw.random() < 0.6
        undo = self.stack(self.draw.stack(["none"])) if has_undo else None
        return replace(step, via=self.stack(step.via), undo=undo)

    def step(self, step):
        draw = self.draw
        if step.effect and self.has_entities and draw.random() < 0.4:
            overwrites = draw.choice(["yes", "yes", "if-newer"])
            return replace(step, effect=f"{step.effect}-{overwrites}", overwrites=overwrites)
        if step.call and draw.random() < 0.4:
            callee, via = draw.choice(list(self.services)), draw.stack(["forwarded", "per-call"])
            calls = (replace(step, error=None, crash=None), Step(call=callee, via=via))
            return Step(parallel=tuple(map(self.call, calls)), error=step.error, crash=step.crash)
        if step.callee:
            return self.call(step)
        return replace(step, steps=tuple(map(self.step, step.steps)))

    def handler(self, handler):
        """Its callees must be in `services` already."""
        draw, steps = self.draw, list(map(self.step, handler.steps))
        if steps and not handler.design:
            steps.insert(draw.randint(1, len(steps)), Step(checkpoint=True))
        return replace(handler, steps=tuple(steps), connection_breaks=draw.chance())


def enriched_graph(seed, jobs=12, drawer=Drawer):
    """Return the graph that a seed gives, with all that `_Enricher` adds. Its draws are apart."""
    world, stack = drawn_graph(seed, jobs, drawer)
    draw = drawer(f"enriched {seed}")
    entities = draw.maybe(0.6, lambda: draw.randint(1, 4))
    enricher = _Enricher(draw, bool(entities))
    for service in reversed(world.services):
        enricher.services[service.name] = enricher.handler(service)
    world = replace(
        world,
        entities=entities,
        receiver=enricher.handler(world.receiver),
        services=tuple(reversed(enricher.services.values())),
    )
    outermost, *inner = enricher.stack(stack).layers
    outermost = replace(outermost, ordered=bool(entities) and draw.random() < 0.4)
    return world, replace(stack, layers=(outermost, *inner))


_THIRD = Fraction(1, 3)
_CHANCES = (*RECEIVER_CHANCES, "connection_breaks", *LOSSES)
_NO_SERVICE_FAULTS = {
    **dict.fromkeys(_CHANCES, Fraction(0)),
    **dict.fromkeys(("kills", "stalls", "reset_at", "retention", "rate_limit", "incident")),
    **dict.fromkeys(("pause", "slowdown", "request_outage", "ack_outage")),
    **dict.fromkeys(("workers", "queue", "max_wait")),
    "drop_abandoned": False,
    "zero_losses": LOSSES,
    "lease": 10**11,
}
_NO_LAYER_FAULTS = {
    **dict.fromkeys(("deadline", "hedge", "heartbeat", "second_call")),
    "delivers_twice": False,
}


def _without_faults(world, stack):
    """State every chance as 0, lift every limit, and let each layer outwait all that it calls.

    What only responds to a fault stays, such as a breaker, a quota or `cancels`.
    """

    def patient(stack, levels_below):
        layers = []
        for depth, layer in enumerate(stack.layers):
            timeout = 200 * 25 ** (2 * levels_below + len(stack.layers) - depth - 1)
            key = "per-operation" if layer.key == "per-entity" else layer.key
            layers.append(replace(layer, **_NO_LAYER_FAULTS, timeout=timeout, key=key))
        return replace(stack, layers=tuple(layers))

    def faultless_step(step):
        levels_below = {"second": 1, "third": 0}.get(step.callee)
        via, undo = (each and patient(each, levels_below) for each in (step.via, step.undo))
        return replace(step, via=via, undo=undo, error=None, crash=None)

    def faultless(service):
        return replace(map_steps(service, faultless_step), **_NO_SERVICE_FAULTS)

    return replace(map_services(world, faultless), horizon=None, budget=None), patient(stack, 2)


def _service_faults(draw, service):
    """Return the fields of each fault or limit that one service could be given."""
    chance = draw.choice([_THIRD, _THIRD, Fraction(1)])
    start, end = draw.time(0, 60), draw.time(60, 200)
    workers = {"workers": 1, "drop_abandoned": draw.random() < 0.5}
    return [
        *({name: chance} for name in _CHANCES if not (service.steps and name in ENDINGS)),
        *({name: Span(start, end)} for name in ("pause", "request_outage", "ack_outage")),
        {"slowdown": ScaledSpan(start, end, Fraction(200))},
        {"incident": Incident(start, end, unavailable=chance)},
        {"incident": Incident(start, end, error=chance)},
        {"kills": Kills(draw.time(5, 30), draw.time(0, 2))},
        {"stalls": Stalls(draw.time(5, 30), draw.times(300))},
        {"reset_at": draw.time(1, 100)},
        {"retention": draw.time(1, 20)},
        {"lease": draw.time(1, 8)},
        {"rate_limit": RateLimit(Fraction(draw.time(10, 90)), 1)},
        workers,
        workers | {"queue": draw.randint(0, 2)},
        workers | {"max_wait": draw.time(1, 20)},
    ]


def _layer_faults(draw, world):
    """Return the fields of each way in which a layer could give up early, or send again."""
    is_keyed = world.is_graph or world.receiver.design  # or a study could not give a key
    return [
        {"timeout": draw.time(1, 15)},
        {"deadline": draw.time(1, 30)},
        {"hedge": draw.time(1, 15)},
        {"heartbeat": Heartbeat(draw.time(1, 4), draw.time(2, 8))},
        {"delivers_twice": True, "second_call": SecondCall(_THIRD, draw.times(10))},
        {"key": "per-entity" if world.entities and is_keyed else "none"},
    ]


def _with_one_more_fault(draw, world, stack):
    """Give a fault to a service, one of its steps, a layer that calls it, or the world."""
    service = draw.choice(world.every_service)
    place = draw.choices(["service", "step", "layer", "world"], [10, 3, 8, 1])[0]
    if place == "world":
        limits = [{"horizon": draw.time(20, 100)}, {"budget": draw.randint(1, world.jobs)}]
        return replace(world, **draw.choice(limits)), stack
    if place == "layer":
        fault = draw.choice(_layer_faults(draw, world))
        links = [link for link in graph_of(world).links(stack) if link.callee == service]
        link = draw.choice(links)
        layers = draw.choice(link.step.stacks if link.step else [stack]).layers
        chosen = layers[-1] if "heartbeat" in fault else draw.choice(layers)
        return map_layers(world, stack, lambda x: replace(x, **fault) if x == chosen else x)
    if place == "step" and service.steps:
        steps = [step for outer in service.steps for step in (outer, *outer.steps)]
        chosen, fault = draw.choice(steps), {draw.choice(["error", "crash"]): _THIRD}
        faulty = map_steps(service, lambda x: replace(x, **fault) if x is chosen else x, False)
    else:
        fault = draw.choice(_service_faults(draw, service))
        room = dict.fromkeys(ENDINGS, 0) if fault.keys() & ENDINGS else {}
        faulty = replace(service, **room | fault)
    return map_services(world, lambda each: faulty if each == service else each), stack


def sparse_graph(seed, jobs=12, drawer=CarefulDrawer):
    """Return an enriched graph with no fault, one or two, and with every other stated as 0.

    Where there are many faults, one that the checker knows of hides another that it has missed.
    The drawer must be one with coarse times.
    """
    draw = drawer(f"sparse {seed}")
    world, stack = _without_faults(*enriched_graph(seed, jobs, drawer))
    for _ in range(draw.choices([0, 1, 2], [1, 6, 8])[0]):
        world, stack = _with_one_more_fault(draw, world, stack)
    return world, stack
