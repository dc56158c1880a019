"""What `window` says of services with steps: a verdict for each effect."""

from collections.abc import Iterator

from receipt_gap.service.senders import Stack
from receipt_gap.service.worst.effects import assess
from receipt_gap_commands.window.answers import (
    OTHER_HARMS,
    VERDICT_WORDS,
    asked_for,
    finite,
    finite_count,
    layers_that_lose_jobs,
    lost_job_lines,
    worst_of,
)
from receipt_gap_workflow.study.descriptions import policy_text
from receipt_gap_workflow.study.settings import ServiceSetting, Tick
from receipt_gap_workflow.text import Json, listed
from receipt_gap_workflow.units import time_text


class EffectsAnswer:
    max_safe_attempts = None

    def __init__(self, point: ServiceSetting, stack: Stack, tick: Tick) -> None:
        self._point, self._stack, self._tick = point, stack, tick
        self._worst, self._findings, self._needs = assess(point.world, stack)
        unsafe = {found.effect for found in self._findings if "duplicate" in found.stories}
        self.effects: dict[str, bool | None] = {
            name: False if name in unsafe else None if name in self._needs else True
            for name in (found.effect for found in self._findings)
        }
        self.safe = worst_of(self.effects.values())
        self._loses_jobs = layers_that_lose_jobs(point.world, stack)

    def _stories(self, effect: str) -> dict[str, list[str]]:
        own = (found for found in self._findings if found.effect == effect)
        return {harm: story for found in own for harm, story in found.stories.items()}

    def _keys(self, effect: str) -> list[str]:
        return list({found.key: None for found in self._findings if found.effect == effect})

    def as_json(self) -> Json:
        services = {}
        for name, reach in self._worst.reaches.items():
            sends, span = finite_count(self._worst.most_sends[name]), finite(reach.span)
            seconds = None if span is None else float(span * (self._tick or 1))
            services[name] = {"most_sends": sends, "span": seconds}
        return {
            "setting": self._point.label,
            "policy": self._stack.name,
            "safe": self.safe,
            "needs": sorted({name for own in self._needs.values() for name in own}),
            "loses_jobs": self._loses_jobs,
            "unit": "seconds",
            "services": services,
            "effects": [
                {"effect": name, "safe": safe, "keys": self._keys(name)}
                | {"needs": self._needs.get(name, []), "violations": self._stories(name)}
                for name, safe in self.effects.items()
            ],
        }

    def lines(self, in_full: bool) -> Iterator[str]:
        worst = listed([name for name, safe in self.effects.items() if safe is self.safe])
        yield {
            True: "SAFE: no job can have any effect twice.",
            False: f"UNSAFE: a job can repeat {worst}.",
            None: f"UNKNOWN: it is safe only at best for {worst}.",
        }[self.safe]
        described = policy_text(self._stack, self._tick)
        yield f"{self._point.label}, {self._stack.name}: {described}"
        for name, safe in self.effects.items():
            yield f"{name}: {VERDICT_WORDS[safe]} (key: {listed(self._keys(name), 'or')})"
            if safe is None:
                yield f"  Give {asked_for(self._needs[name])}."
            for harm, story in self._stories(name).items():
                lead = f"Also, {OTHER_HARMS[harm]}" if harm in OTHER_HARMS else "Twice"
                yield f"  {lead}: {'; '.join(story)}"
        yield from lost_job_lines(self._loses_jobs)
        for name, reach in self._worst.reaches.items() if in_full else ():
            sends, span = finite_count(self._worst.most_sends[name]), finite(reach.span)
            yield (
                f"Sends to {name} for one job: "
                f"{'any number' if sends is None else f'at most {sends:,}'}, within "
                f"{'any time' if span is None else time_text(span, self._tick)}"
            )
