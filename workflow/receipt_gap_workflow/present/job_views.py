"""A job's events as text, as JSON or as a diagram, for `world`, the replay and the report."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from markupsafe import Markup

from receipt_gap import model
from receipt_gap.service import RULES
from receipt_gap.service.spec import every_layer
from receipt_gap_workflow.present.diagrams.layer_diagram import layer_diagram
from receipt_gap_workflow.present.diagrams.message_diagram import message_diagram
from receipt_gap_workflow.present.narration import Narrator
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.published.events import published_job_events, published_world_json
from receipt_gap_workflow.study.service import storing
from receipt_gap_workflow.study.service.engine import totals_of_one_seed
from receipt_gap_workflow.study.service.events import (
    events_around_job,
    explained_events,
    job_events,
    watched_run,
)
from receipt_gap_workflow.study.settings import (
    Case,
    PublishedSetting,
    ServiceCase,
    ServiceSetting,
    Setting,
    Tick,
)
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import clock_text, time_text


class JobView(Protocol):
    """Shows the events of one job of a setting's runs, or with a `job` of None of every job."""

    def lines(self, policy_name: str, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
        """Yield a heading, and then the events under one policy."""

    def as_json(self, seed: int, job: int | None) -> Json:
        """Return each policy's totals and events."""

    def diagram(
        self, policy_name: str, seed: int, job: int, tick: Tick, sender_only: bool
    ) -> Markup:
        """Draw one job. With `sender_only`, draw only what its sender can know."""


def job_view_of(setting: Setting) -> JobView:
    """Return the view of this setting's model."""
    if isinstance(setting, ServiceSetting):
        return _ServiceView(setting)
    return _PublishedView(setting)


class WorstJob(NamedTuple):
    """The job that fared worst in a run."""

    job: int
    effects: int
    diagram: Markup


def worst_job(case: Case, seed: int, tick: Tick) -> WorstJob | None:
    """Find and draw a run's worst job. Returns None if the run is too long to look through."""
    if 2 * case.size.sends > case.setting.model.most_to_inspect:
        return None
    run = engine_for(case.setting).inspect(case.policy.name, seed)
    if not len(run.jobs["number"]):
        return None
    job = int(run.worst_first()[0])
    diagram = job_view_of(case.setting).diagram(
        case.policy.name, seed, job, tick, sender_only=False
    )
    return WorstJob(job, int(run.jobs["effects"][job]), diagram)


@dataclass
class _PublishedView(JobView):
    """The `JobView` of a setting of the published model."""

    setting: PublishedSetting

    def lines(self, policy_name: str, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
        """Yield the policy's name, and then a line for each tick that has events."""
        case = self.setting.case(policy_name)
        by_tick = defaultdict(list)
        for event in model.history(replace(case.setting.world, seed=seed), case.policy):
            if job is not None and event.job not in (job, None):
                continue
            words = event.type
            if event.attempt is not None:
                words += f" job {event.job} (attempt {event.attempt + 1})"
            by_tick[event.tick].append(words)
        yield case.policy.name
        unit = "" if tick else "tick "
        for moment, events in by_tick.items():
            yield f"  {unit}{time_text(moment, tick):>3}: {', '.join(events)}"

    def as_json(self, seed: int, job: int | None) -> Json:
        """Return one job's events, or with None every frame, under each policy."""
        world = replace(self.setting.world, seed=seed)
        if job is None:
            return published_world_json(world, self.setting.policies)
        runs = [
            {
                "policy": policy.name,
                "summary": model.simulate(world, policy)._asdict(),
                "events": [event._asdict() for event in published_job_events(world, policy, job)],
            }
            for policy in self.setting.policies
        ]
        return {"version": model.VERSION, "runs": runs}

    def diagram(
        self, policy_name: str, seed: int, job: int, tick: Tick, sender_only: bool
    ) -> Markup:
        world = replace(self.setting.world, seed=seed)
        return message_diagram(world, self.setting.case(policy_name).policy, job, tick, sender_only)


@dataclass
class _ServiceView(JobView):
    """The `JobView` of a setting of the service model."""

    setting: ServiceSetting

    def lines(self, policy_name: str, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
        """Yield a heading, a line for each event, and for one job its outcome."""
        case = self.setting.case(policy_name)
        yield case.policy.name if job is None else f"{case.policy.name}, job {job}"
        narrator = Narrator(case.setting.world, case.policy, tick)
        if job is None:
            events = explained_events(case, seed, None)
        else:
            events = events_around_job(case, seed, job)
        times = [clock_text(event.tick, tick) for event in events]
        time_width = max(10, *map(len, times))
        type_width = max(14, *(len(event.type) for event in events))
        sentences = narrator.describe_all(events, job)
        for event, time, words in zip(events, times, sentences, strict=True):
            yield f"  {time:>{time_width}}  {event.type:<{type_width}} {words}"
        if job is not None:
            yield f"  {narrator.outcome(events, job)}"

    def as_json(self, seed: int, job: int | None) -> Json:
        """Return each policy's layers, totals and events."""
        return {"rules": RULES, "runs": [_run_json(case, seed, job) for case in self.setting.cases]}

    def diagram(
        self, policy_name: str, seed: int, job: int, tick: Tick, sender_only: bool
    ) -> Markup:
        return layer_diagram(self.setting.case(policy_name), seed, job, tick, sender_only)


def _run_json(case: ServiceCase, seed: int, job: int | None) -> Json:
    world, measured = case.setting.world, watched_run(case, seed, job)
    return {
        "policy": case.policy.name,
        "layers": [layer.name for layer in every_layer(world, case.policy)],
        "config": {"seed": seed} | storing.controls(world, FORMAT_VERSION),
        "summary": totals_of_one_seed(measured),
        "events": [event._asdict() for event in job_events(measured.events, world)],
    }
