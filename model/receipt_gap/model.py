"""Every rule of the published model.

A sender pushes jobs through a network that loses and delays requests and their acknowledgements.
Time is whole ticks and luck is a hash of the seed, so a run depends on its arguments alone.

    from receipt_gap import KEYED, World, simulate
    simulate(World(seed=7, retention=8), KEYED)
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from heapq import heappop, heappush
from numbers import Integral, Real
from operator import itemgetter
from typing import NamedTuple

VERSION = "1.0.0"  # of the original's rules, which the frozen study follows
RULES = "published-1"  # with this project's additions, as stored results name them

HASH_RANGE = 2**32
NEVER = 2**61  # later than any tick, and small enough to add to in 64 bits
MAX_TICKS = 10**14

# The lowest and highest value of each of a world's numbers.
RANGES = {
    "seed": (0, HASH_RANGE - 1),
    "jobs": (1, 10**6),
    "horizon": (1, MAX_TICKS),
    "budget": (0, 10**15),
    "request_loss": (0, 1),
    "ack_loss": (0, 1),
    "delay": (1, 4 * 10**9),
    "timeout": (1, MAX_TICKS),
    "retention": (0, MAX_TICKS),
    "reset_at": (0, MAX_TICKS),
    "job_interval": (0, 10**12),
}
CHANCES = ("request_loss", "ack_loss")
OPTIONAL = ("horizon", "budget", "timeout")  # None is "no limit"


# Luck

# Each kind of choice has a stream of its own, so making one never shifts another.
REQUEST_LOSS, ACK_LOSS, REQUEST_TRAVEL, ACK_TRAVEL, JITTER, CHOICE = 0, 1, 2, 3, 4, 9


def luck(seed: int, a: int, b: int, stream: int) -> int:
    """A 32-bit hash, finished by Chris Wellons's public-domain mixer lowbias32."""
    x = seed ^ (a + 1) * 0x9E3779B1 ^ (b + 1) * 0x85EBCA6B ^ (stream + 1) * 0xC2B2AE35
    x &= 0xFFFFFFFF
    x = (x ^ x >> 16) * 0x7FEB352D & 0xFFFFFFFF
    x = (x ^ x >> 15) * 0x846CA68B & 0xFFFFFFFF
    return x ^ x >> 16


def happens(roll: int, chance: float) -> bool:
    return roll < chance * HASH_RANGE  # exact: scaling by a power of two rounds nothing


def pick(roll: int, options: int) -> int:
    return roll * options >> 32


# Worlds


class Outage(NamedTuple):
    """Messages that leave from tick `start` up to, but not at, tick `end` are lost."""

    start: int
    end: int


@dataclass(frozen=True)
class Delays:
    """A distribution of travel times, as bands of rolls.

    Band i takes the rolls below ends[i] that no earlier band took, and spreads them evenly over
    lows[i] to highs[i] ticks.
    """

    ends: tuple[int, ...]
    lows: tuple[int, ...]
    highs: tuple[int, ...]

    def __post_init__(self) -> None:
        bands = list(zip((0, *self.ends[:-1]), self.ends, self.lows, self.highs, strict=True))
        if self.ends[-1] != HASH_RANGE or not all(
            start < end and 1 <= low <= high <= RANGES["delay"][1]
            for start, end, low, high in bands
        ):
            raise ValueError("delay bands must share out every roll among delays in range")

    def travel(self, roll: int) -> int:
        band = bisect_right(self.ends, roll)
        start = self.ends[band - 1] if band else 0
        options = self.highs[band] - self.lows[band] + 1
        return self.lows[band] + (roll - start) * options // (self.ends[band] - start)


@dataclass(frozen=True)
class World:
    """One seed under one set of parameters. Every time is in ticks."""

    seed: int = 1
    jobs: int = 18
    horizon: int | None = 80  # the last tick at which a request may be sent
    budget: int | None = 60  # the most credits that a policy may spend
    request_loss: float = 0.2
    ack_loss: float = 0.4
    delay: int | Delays = 6  # each leg takes 1 to `delay` ticks, or follows a distribution
    timeout: int | None = 8  # for policies that have none of their own
    retention: int = 0  # how long the receiver keeps a key; 0 is the whole run
    reset_at: int = 0  # when the receiver forgets every key; 0 is never
    job_interval: int = 0  # job j is ready at tick 1 + j * job_interval
    request_outage: Outage | None = None
    ack_outage: Outage | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if isinstance(value, Delays) or (value is None and name in OPTIONAL):
                continue
            is_right_kind = isinstance(value, Real if name in CHANCES else Integral)
            if not is_right_kind:
                kind = "a number" if name in CHANCES else "a whole number"
                raise TypeError(f"{name} must be {kind}, not {value!r}")
            if not low <= value <= high:
                raise ValueError(f"{name} must be from {low:,} to {high:,}, not {value!r}")
            # NumPy's integers would overflow in the hash.
            object.__setattr__(self, name, float(value) if name in CHANCES else int(value))

    @property
    def delays(self) -> Delays:
        if isinstance(self.delay, Delays):
            return self.delay
        return Delays((HASH_RANGE,), (1,), (self.delay,))


# Policies


@dataclass(frozen=True)
class Policy:
    """A retry stack, as a table. The defaults are "retry the oldest, at once, with no key"."""

    name: str
    attempts: int | None = None  # the most sends of one job
    # The lowest and highest wait before each retry, counted from the end of the timeout.
    waits: tuple[tuple[int, int], ...] = ((0, 0),)
    loop: int = 1  # past the end of `waits`, its last `loop` rows repeat
    timeout: int | None = None  # None takes the world's
    keyed: bool = False
    sends_per_key: int | None = None  # None keeps one key for all of a job's sends
    accepts_late_acks: bool = True
    picks_at_random: bool = False
    cost: int = 1  # credits an attempt

    def __post_init__(self) -> None:
        counts = (self.attempts, self.timeout, self.sends_per_key, self.cost, self.loop)
        if any(count is not None and count < 1 for count in counts):
            raise ValueError("attempts, timeout, sends_per_key, cost and loop must be at least 1")
        if self.loop > len(self.waits):
            raise ValueError("loop cannot be longer than waits")
        if not all(0 <= low <= high <= MAX_TICKS for low, high in self.waits):
            raise ValueError(f"each wait must be a (low, high) from 0 to {MAX_TICKS:,}")

    def wait_before(self, attempt: int) -> tuple[int, int]:
        """Attempts count from 0, so the first retry is attempt 1."""
        row, loop_start = attempt - 1, len(self.waits) - self.loop
        return self.waits[row if row < loop_start else loop_start + (row - loop_start) % self.loop]

    def key_of(self, attempt: int) -> int | None:
        """Which of its job's keys an attempt carries."""
        if not self.keyed:
            return None
        return attempt // self.sends_per_key if self.sends_per_key else 0


ONCE = Policy("once", attempts=1)
RETRY = Policy("retry")
RANDOM = Policy("random", picks_at_random=True)
KEYED = Policy("keyed", keyed=True, cost=2)
POLICIES = {policy.name: policy for policy in (ONCE, RETRY, RANDOM, KEYED)}


def timeout_of(world: World, policy: Policy) -> int:
    return policy.timeout or world.timeout or NEVER


def most_sends(world: World, policy: Policy) -> int:
    """How many attempts the budget pays for."""
    if world.budget is None and world.horizon is None and policy.attempts is None:
        raise ValueError(f"{policy.name} has no attempt limit, so it needs a horizon or a budget")
    return NEVER if world.budget is None else world.budget // policy.cost


# The sender


class Candidates:
    """Jobs that may be sent now, ordered by rank.

    They are kept in sorted piles, so that taking one from the middle moves only its own pile.
    """

    PILE = 4096

    def __init__(self) -> None:
        self._ranks: dict[int, int] = {}
        self._piles: list[list[tuple[int, int]]] = []

    def __len__(self) -> int:
        return len(self._ranks)

    def add(self, job: int, rank: int) -> None:
        self._ranks[job] = rank
        if not self._piles:
            self._piles.append([(rank, job)])
            return
        place = self._pile_for(job)
        insort(pile := self._piles[place], (rank, job))
        if len(pile) > 2 * self.PILE:
            self._piles[place : place + 1] = pile[: self.PILE], pile[self.PILE :]

    def take(self, index: int) -> int:
        place = 0
        while index >= len(self._piles[place]):
            index -= len(self._piles[place])
            place += 1
        return self._remove(place, index)

    def discard(self, job: int) -> None:
        if job in self._ranks:
            place = self._pile_for(job)
            self._remove(place, bisect_left(self._piles[place], (self._ranks[job], job)))

    def _pile_for(self, job: int) -> int:
        last = len(self._piles) - 1
        return bisect_left(self._piles, (self._ranks[job], job), hi=last, key=itemgetter(-1))

    def _remove(self, place: int, index: int) -> int:
        _, job = self._piles[place].pop(index)
        del self._ranks[job]
        if not self._piles[place]:
            del self._piles[place]
        return job


class Sender:
    """A policy at work.

    It is handed ticks and acknowledgements and nothing else: no effect, message in flight or key
    of the receiver's is within its reach.
    """

    def __init__(
        self,
        policy: Policy,
        jobs: int,
        job_interval: int,
        timeout: int,
        roll: Callable[[int, int, int], int],
    ) -> None:
        self.policy, self.job_interval, self.timeout, self.roll = (
            policy,
            job_interval,
            timeout,
            roll,
        )
        self.sends = [0] * jobs
        self.confirmed = [False] * jobs
        self._ready = 0  # how many jobs have become ready
        self._unsent, self._due = Candidates(), Candidates()
        self._waiting: list[tuple[int, int, int]] = []  # a heap of (due tick, rank, job)

    def hear(self, job: int, round_trip: int) -> bool:
        """Take an acknowledgement, unless its attempt has been given up on."""
        if round_trip > self.timeout and not self.policy.accepts_late_acks:
            return False
        self.confirmed[job] = True
        self._due.discard(job)
        return True

    def next_chance(self, tick: int) -> int:
        """The first tick after `tick` at which there may be a job to send."""
        if self._unsent or self._due:
            return tick + 1
        return max(
            tick + 1, min(self._next_ready(), self._waiting[0][0] if self._waiting else NEVER)
        )

    def send(self, tick: int) -> tuple[int, int] | None:
        """The job to send now, if any, and which of its attempts this is."""
        self._gather_candidates(tick)
        candidates = self._unsent or self._due
        if not candidates:
            return None
        at_random = self.policy.picks_at_random
        job = candidates.take(pick(self.roll(tick, 0, CHOICE), len(candidates)) if at_random else 0)
        attempt = self.sends[job]
        retry = self.sends[job] = attempt + 1
        if retry != self.policy.attempts:
            low, high = self.policy.wait_before(retry)
            jitter = pick(self.roll(job, retry, JITTER), high - low + 1) if high > low else 0
            # A random pick lists jobs by number; otherwise the oldest send comes first.
            rank = job if at_random else tick
            heappush(self._waiting, (tick + self.timeout + low + jitter, rank, job))
        return job, attempt

    def _next_ready(self) -> int:
        return 1 + self._ready * self.job_interval if self._ready < len(self.sends) else NEVER

    def _gather_candidates(self, tick: int) -> None:
        while self._next_ready() <= tick:
            self._unsent.add(self._ready, rank=self._ready)
            self._ready += 1
        while self._waiting and self._waiting[0][0] <= tick:
            _, rank, job = heappop(self._waiting)
            if not self.confirmed[job]:
                self._due.add(job, rank)


# The receiver


class Receiver:
    def __init__(self, jobs: int, retention: int) -> None:
        self.effects = [0] * jobs
        self.suppressed = 0
        self._retention = retention or NEVER
        self._gone_at: dict[tuple[int, int], int] = {}

    def reset(self) -> None:
        self._gone_at.clear()

    def receive(self, tick: int, job: int, key: int | None) -> str:
        if key is not None:
            if tick < self._gone_at.get((job, key), 0):
                self.suppressed += 1
                return "suppressed"
            self._gone_at[job, key] = tick + self._retention
        self.effects[job] += 1
        return "delivered" if self.effects[job] == 1 else "duplicate"


# A run


class Event(NamedTuple):
    tick: int
    type: str
    job: int | None = None  # a ledger-reset has no job
    attempt: int | None = None


class Outcome(NamedTuple):
    delivered: int  # jobs with an effect
    duplicates: int  # effects beyond each job's first
    confirmed: int
    credits: int
    missed: int
    attempts: int
    suppressed: int  # requests that met their key
    unconfirmed: int  # jobs that happened, though the sender never heard so
    duplicated_jobs: int


class Message(NamedTuple):
    due: int
    order: int  # messages due together land in the order in which they left
    is_ack: bool
    job: int
    attempt: int
    sent: int  # when the attempt left the sender


class Network:
    def __init__(self, world: World) -> None:
        self.in_flight: list[Message] = []  # a heap
        self._seed, self._travel, self._carried = world.seed, world.delays.travel, 0
        self._request = (world.request_outage, world.request_loss, REQUEST_LOSS, REQUEST_TRAVEL)
        self._ack = (world.ack_outage, world.ack_loss, ACK_LOSS, ACK_TRAVEL)

    def carry(self, tick: int, job: int, attempt: int, sent: int, is_ack: bool) -> bool:
        """Put a message in flight. False if it is lost."""
        outage, loss, loss_stream, travel_stream = self._ack if is_ack else self._request
        if outage and outage.start <= tick < outage.end:
            return False
        if happens(luck(self._seed, job, attempt, loss_stream), loss):
            return False
        due = tick + self._travel(luck(self._seed, job, attempt, travel_stream))
        self._carried += 1
        heappush(self.in_flight, Message(due, self._carried, is_ack, job, attempt, sent))
        return True


def simulate(
    world: World, policy: Policy | str, watch: Callable[[Event], None] | None = None
) -> Outcome:
    """Run a policy, or the frozen one of that name. `watch` is shown each event in order."""
    if isinstance(policy, str):
        if policy not in POLICIES:
            raise ValueError(f"no frozen policy is called {policy!r}; use {', '.join(POLICIES)}")
        policy = POLICIES[policy]
    timeout, roll = timeout_of(world, policy), partial(luck, world.seed)
    sender = Sender(policy, world.jobs, world.job_interval, timeout, roll)
    receiver, network = Receiver(world.jobs, world.retention), Network(world)
    in_flight, horizon = network.in_flight, world.horizon or NEVER - 1
    affordable, attempts = most_sends(world, policy), 0
    reset_at = world.reset_at if 0 < world.reset_at <= (last_tick(world) or NEVER) else NEVER

    def log(kind: str, job: int | None = None, attempt: int | None = None) -> None:
        if watch:
            watch(Event(tick, kind, job, attempt))

    tick = 1
    while tick < NEVER:
        if tick == reset_at:
            receiver.reset()
            reset_at = NEVER
            log("ledger-reset")

        while in_flight and in_flight[0].due == tick:
            _, _, is_ack, job, attempt, sent = heappop(in_flight)
            if is_ack:
                log("ack" if sender.hear(job, tick - sent) else "ack-ignored", job, attempt)
            else:
                log(receiver.receive(tick, job, policy.key_of(attempt)), job, attempt)
                if not network.carry(tick, job, attempt, sent, is_ack=True):
                    log("ack-lost", job, attempt)

        if tick <= horizon and attempts < affordable and (choice := sender.send(tick)):
            attempts += 1
            log("send", *choice)
            if not network.carry(tick, *choice, sent=tick, is_ack=False):
                log("request-lost", *choice)

        # Ticks in which nothing can happen are skipped, so cost follows events.
        next_send = sender.next_chance(tick)
        if next_send > horizon or attempts == affordable:
            next_send = NEVER
        tick = min(next_send, in_flight[0].due if in_flight else NEVER, reset_at)

    missed = receiver.effects.count(0)
    delivered, confirmed = world.jobs - missed, sum(sender.confirmed)
    return Outcome(
        delivered=delivered,
        duplicates=sum(receiver.effects) - delivered,
        confirmed=confirmed,
        credits=attempts * policy.cost,
        missed=missed,
        attempts=attempts,
        suppressed=receiver.suppressed,
        unconfirmed=delivered - confirmed,
        duplicated_jobs=delivered - receiver.effects.count(1),
    )


def last_tick(world: World) -> int | None:
    """The tick by which every message has landed, if the world has a horizon."""
    return world.horizon and world.horizon + 2 * max(world.delays.highs)


# A run's history


class Frame(NamedTuple):
    """The state at the end of a tick."""

    tick: int
    delivered: int
    duplicates: int
    confirmed: int
    missed: int
    credits: int
    attempts: int
    suppressed: int
    effects: tuple[int, ...]
    acked: tuple[bool, ...]
    events: tuple[Event, ...]


MAX_DENSE_TICKS = 10_000


def history(world: World, policy: Policy | str) -> list[Event]:
    events: list[Event] = []
    simulate(world, policy, events.append)
    return events


def dense_ticks(world: World) -> range | None:
    """Every tick from 0 to the last, if there are few enough to give each a frame."""
    last = last_tick(world)
    return range(last + 1) if last and last <= MAX_DENSE_TICKS else None


def frames(world: World, policy: Policy, events: Iterable[Event]) -> Iterator[Frame]:
    """A frame for each tick; in a long world, for tick 0 and each tick that has an event."""
    by_tick: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        by_tick[event.tick].append(event)
    effects, acked = [0] * world.jobs, [False] * world.jobs
    seen: dict[str, int] = defaultdict(int)
    for tick in dense_ticks(world) or [0, *by_tick]:
        for _, kind, job, _ in by_tick[tick]:
            seen[kind] += 1
            if job is not None:
                effects[job] += kind in ("delivered", "duplicate")
                acked[job] |= kind == "ack"
        yield Frame(
            tick=tick,
            delivered=seen["delivered"],
            duplicates=seen["duplicate"],
            confirmed=sum(acked),
            missed=world.jobs - seen["delivered"],
            credits=seen["send"] * policy.cost,
            attempts=seen["send"],
            suppressed=seen["suppressed"],
            effects=tuple(effects),
            acked=tuple(acked),
            events=tuple(by_tick[tick]),
        )
