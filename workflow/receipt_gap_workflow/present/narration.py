"""The service model's events in words, for a job's diagram and for `receipt-gap world`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from receipt_gap.service.engine.kinds import EVENTS
from receipt_gap.service.graph import OUTBOX_ROW, PLACEHOLDER, graph_of
from receipt_gap.service.receivers import FIRST_SERVICE, every_step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap_workflow.study.service.events import BREAKER_STATES, JobEvent
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.text import first_few, listed
from receipt_gap_workflow.units import clock_text

_WORDS = {kind.name: kind.words for kind in EVENTS}
# How each event changes the number of times that its effect stands.
_CHANGES = {"delivered": 1, "superseded": 1, "duplicate": 1, "undone": -1, "repeat-undone": -1}
_MOST_EFFECTS_NAMED = 6


class Narrator:
    """Puts the events of one case into words."""

    def __init__(self, world: ServiceWorld, stack: Stack, tick: Tick) -> None:
        graph = graph_of(world)
        self._layers, self._tick = every_layer(world, stack), tick
        self._links = [link for link in graph.every_link(stack) for _ in link.stack.layers]
        self._with_stores = {
            name for name, each in graph.services.items() if each.design and each.design.stores > 1
        }
        self._parallel_calls = [
            call
            for service in graph.services.values()
            for step in every_step(service.steps)
            for call in step.parallel
        ]
        # By slot: the effect, and which of its items that is. Only a batch has several.
        self._effects: dict[int | None, tuple[str, int]] = {}
        self._items = Counter[str]()
        for slot, name in enumerate(graph.job_slots):
            if name not in (OUTBOX_ROW, PLACEHOLDER):
                self._items[name] += 1
                self._effects[slot] = name, self._items[name]

    def _effect_name(self, slot: int | None) -> str:
        name, item = self._effects.get(slot, ("", 0))
        return f"{name} {item} of {self._items[name]}" if self._items[name] > 1 else name

    def layer_name(self, event: JobEvent) -> str:
        """Name an event's layer, so that it cannot be taken for another call's or instance's."""
        layer = self._layers[event.layer or 0]
        name = layer.name
        if event.service not in (FIRST_SERVICE, name):
            name += f" to {event.service}"
        if event.instance is not None and layer.instances > 1:
            name += f" (instance {event.instance + 1})"
        elif event.in_second_call and event.type not in ("second-call", *BREAKER_STATES):
            name += " (second call)"
        return name

    def words(self, event: JobEvent) -> str:
        """Describe one event, without its time or its job."""
        layer = self._layers[event.layer or 0]
        wait = clock_text((event.until or event.tick) - event.tick, self._tick)
        is_inner = event.service != FIRST_SERVICE
        key = "" if event.key is None else f"key {event.key + 1}"
        has_store = event.store is not None and event.service in self._with_stores
        words = _WORDS[event.type].format(
            layer=self.layer_name(event),
            attempt=(event.attempt or 0) + 1,
            answer=(event.answer or "").replace("_", " "),
            wait=wait,
            lasts=f" for {wait}" if event.until else "",
            key=f", {key}" if key else "",
            the_key=key or "the key",
            store=f" at store {(event.store or 0) + 1}" if has_store else "",
            to=f" to {event.service}" if is_inner else "",
            effect=self._effect_name(event.slot),
            other_job=event.other_job,
            heartbeat=layer.heartbeat and clock_text(int(layer.heartbeat.timeout), self._tick),
        )
        return words + self._remark(event)

    def _remark(self, event: JobEvent) -> str:
        """Say what a send is for, or why an answer has no consequence."""
        if event.type == "send":
            link = self._links[event.sender or 0]
            if link.is_undo:
                return ", to undo the call"
            if event.in_second_call:
                return ", by the second call"
            return ", a parallel call" if any(link.step is c for c in self._parallel_calls) else ""
        if listener := self.deaf_layer(event):
            return f"; {listener} hears no failures"
        if (event.type, event.answer) == ("ack-ignored", "success"):
            return "; it comes too late"
        if event.type == "return" and self._is_outermost(event) and not event.in_second_call:
            has_failed = self._links[event.layer or 0].is_undo and event.answer != "success"
            return ", and gives the undo up" if has_failed else ""
        return ""

    def _is_outermost(self, event: JobEvent) -> bool:
        number = event.layer or 0
        return number == 0 or self._links[number - 1] is not self._links[number]

    def deaf_layer(self, event: JobEvent) -> str | None:
        """Return the name of the layer that this failure is meant for, if it hears no failures."""
        if event.type == "ack-ignored":
            listener = self._layers[event.sender or 0]
        elif event.type == "return" and not self._is_outermost(event):
            listener = self._layers[(event.layer or 0) - 1]
        else:
            return None
        is_heard = (
            event.answer == "success" or listener.hears_failures or listener.hedge is not None
        )
        return None if is_heard else listener.name

    def describe_all(self, events: Iterable[JobEvent], job: int | None) -> Iterator[str]:
        """Describe each event in turn, in the log of one job or, with None, of every job."""
        keys_sent = defaultdict[object, set[int]](set)
        for event in events:
            words = self.words(event)
            if event.type == "send" and event.key is not None:
                earlier = keys_sent[event.job, event.sender, event.slot]
                if earlier and event.key not in earlier:
                    words += "; this key is new"
                earlier.add(event.key)
            if event.job in (job, None) or event.type in BREAKER_STATES:
                yield words
            elif job is None:
                yield f"job {event.job}: {words}"
            elif event.type == "ready":
                yield f"job {event.job}, a newer update of the same entity, is ready"
            else:
                yield f"job {event.job} writes its {self._effect_name(event.slot)}"

    def outcome(self, events: Sequence[JobEvent], job: int, sender_only: bool = False) -> str:
        """Say how a job ended, and what had become of its effects."""
        events = [event for event in events if event.job == job]
        is_confirmed = any(
            (event.type, event.layer, event.answer) == ("return", 0, "success") for event in events
        )
        ending = f"In the end, the job is {'confirmed' if is_confirmed else 'not confirmed'}."
        if sender_only:
            return ending
        standing = dict.fromkeys(self._effects, 0)
        for event in events:
            if event.type in _CHANGES:
                standing[event.slot] += _CHANGES[event.type]
        undone = {event.slot for event in events if event.type == "undone"}
        stale = {event.slot for event in events if event.type == "stale"}
        absent = [slot for slot, count in standing.items() if not count and slot not in stale]
        is_failed = absent and not is_confirmed
        fates = {
            "Duplicated": [slot for slot, count in standing.items() if count > 1],
            "Written stale": [slot for slot in standing if slot in stale],
            "Missed": [slot for slot in absent if slot not in undone],
            "Undone": [slot for slot in absent if slot in undone],
            "Left standing": [slot for slot in standing if is_failed and slot not in absent],
        }
        said = [f"{fate}: {self._listed(slots)}." for fate, slots in fates.items() if slots]
        return " ".join([ending, *(said or ["No effect is duplicated or missed."])])

    def _listed(self, slots: Sequence[int | None]) -> str:
        """Name the effects in these slots. Several items of one effect are only counted."""
        by_name = defaultdict(list)
        for slot in slots:
            by_name[self._effects[slot][0]].append(slot)
        names = [
            f"{name} ({len(of_name)} of its {self._items[name]} items)"
            if len(of_name) > 1
            else self._effect_name(of_name[0])
            for name, of_name in by_name.items()
        ]
        return listed(first_few(names, _MOST_EFFECTS_NAMED))
