"""The replay of any study's worlds. The address holds the whole state, and the server draws it."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from flask import Flask, Response, render_template, request
from werkzeug.datastructures import MultiDict

from receipt_gap.model import RANGES
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.runs import Ints
from receipt_gap_commands.replay import breakdown
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.edges import JudgedCase, edges
from receipt_gap_workflow.present.job_views import job_view_of
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study import limits
from receipt_gap_workflow.study.analyses import analysis_of, parameter_texts
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.measures import measures_in
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import Case, with_services
from receipt_gap_workflow.study.stored import world_hash
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import clock_text

JOBS_A_PAGE = 25
_FORM_FIELDS = ("setting", "policy", "seed", "job", "sender")
_LINK_NAMES = (*_FORM_FIELDS, "page", "world-hash")
T = TypeVar("T")


class Selection(NamedTuple):
    """What an address asks to see. The setting and the policy are indexes into the study."""

    setting: int
    policy: int
    seed: int
    job: int | None
    page: int
    sender_only: bool


class StudyReplay:
    """Runs a study's cases on request, and keeps the most recent runs."""

    def __init__(self, study: Study) -> None:
        self.study, self.labels = study, [setting.label for setting in study.settings]
        self.run = lru_cache(maxsize=limits.MAX_POLICIES)(self._run)
        self.world_hash = lru_cache(lambda index: world_hash(study, study.settings[index]))
        self._breaker_changes = lru_cache(maxsize=limits.MAX_POLICIES)(
            lambda setting, policy, seed: breakdown.breaker_changes(
                with_services(study.settings[setting].cases[policy]), seed
            )
        )

    def _run(self, setting_index: int, policy_index: int, seed: int) -> Run:
        setting = self.study.settings[setting_index]
        case = setting.cases[policy_index]
        problem = limits.run_problem(case)
        if problem or case.size.sends > self.study.model.most_to_inspect:
            raise InputError(problem or "This world takes too long to run for a page.")
        return engine_for(setting).inspect(self.study.policy_names[policy_index], seed)

    def read(self, query: "MultiDict[str, str]") -> tuple[Selection, dict[str, str]]:
        """Return what a query selects, and a message for each of its fields that is wrong."""
        problems = {}
        for name, values in query.lists():
            if name not in _LINK_NAMES:
                advice = suggest(name, _LINK_NAMES)
                problems[name] = f"The link has an unknown name, {name!r}; {advice}"
            elif len(values) > 1:
                problems[name] = f"The link has {name!r} twice"

        def field(name: str, default: T, read: Callable[[Node], T]) -> T:
            try:
                return read(Node(query[name], "")) if query.get(name, "").strip() else default
            except InputError as error:
                problems[name] = str(error) if name in _FORM_FIELDS else f"{name}: {error}"
                return default

        names = self.study.policy_names
        setting = field(
            "setting", 0, lambda node: self.labels.index(node.choice(self.labels, "setting"))
        )
        last_job = self.study.settings[setting].world.jobs - 1
        selection = Selection(
            setting=setting,
            policy=field("policy", 0, lambda node: names.index(node.choice(names, "policy"))),
            seed=field("seed", self.study.seeds[0], lambda node: node.count(*RANGES["seed"])),
            job=field("job", None, lambda node: node.count(0, last_job)),
            page=field("page", 1, lambda node: node.count(1, last_job // JOBS_A_PAGE + 1)),
            sender_only=field("sender", 0, lambda node: node.count(0, 1)) == 1,
        )
        return selection, problems

    def has_changed(self, query: Mapping[str, str], selection: Selection) -> bool:
        """Return whether a link was made for other parameters than its setting now has."""
        return query.get("world-hash") not in (None, self.world_hash(selection.setting))

    def link(self, selection: Selection, **changes: Any) -> str:
        """Return the query string for a selection with some of its fields changed."""
        target = selection._replace(**changes)
        query = {
            "setting": self.labels[target.setting],
            "seed": target.seed,
            "policy": self.study.policy_names[target.policy],
            "world-hash": self.world_hash(target.setting),
        }
        extra = {
            "job": target.job,
            "page": target.page if target.page > 1 else None,
            "sender": target.sender_only or None,
        }
        return "?" + urlencode(
            query | {key: int(value) for key, value in extra.items() if value is not None}
        )

    def view(self, selection: Selection) -> Json:
        """Return all that the page shows for a selection."""
        study, setting = self.study, self.study.settings[selection.setting]
        runs = [
            self.run(selection.setting, n, selection.seed) for n in range(len(setting.policies))
        ]
        run, case = runs[selection.policy], setting.cases[selection.policy]
        # The sender cannot rank jobs by their effects, but it knows which were never confirmed.
        order = (
            run.jobs["confirmed"].argsort(kind="stable")
            if selection.sender_only
            else run.worst_first()
        )
        listed = order[(selection.page - 1) * JOBS_A_PAGE :][:JOBS_A_PAGE].tolist()
        job = selection.job if selection.job is not None else next(iter(listed), 0)
        more: Json = {"over_time": None, "breakers": None, "system": None}
        if run.measured:
            case = with_services(case)
            more["over_time"] = breakdown.over_time(
                case, runs, selection.policy, study.tick, selection.sender_only
            )
            changes = self._breaker_changes(selection.setting, selection.policy, selection.seed)
            more["breakers"] = breakdown.breaker_strips(
                case, changes, run.measured, study.tick, selection.sender_only
            )
            if not selection.sender_only:
                more |= breakdown.services_and_causes(case, run.measured)
        return more | {
            "world": parameter_texts(setting, study.tick),
            "policy": analysis_of(case).policy_text(study.tick),
            "totals": self._totals(selection, runs),
            "knows_sends": not selection.sender_only or case.sender_sees_every_send,
            "jobs": [self._job_row(run.jobs, number) for number in listed],
            "pages": ceil(len(order) / JOBS_A_PAGE),
            "job": job,
            "diagram": job_view_of(setting).diagram(
                case.policy.name, selection.seed, job, study.tick, selection.sender_only
            ),
        }

    def _totals(self, selection: Selection, runs: Sequence[Run]) -> dict[str, list[int | None]]:
        """Return each measure's count under each policy, with None where the sender cannot tell."""
        if not selection.sender_only:
            measures = self.study.worth_showing(measures_in(self.study.values))
            return {measure: [run.totals[measure] for run in runs] for measure in measures}
        totals = {"confirmed": [run.totals["confirmed"] for run in runs]}
        cases: Sequence[Case] = self.study.settings[selection.setting].cases
        for measure in ("credits", "attempts"):
            totals[measure] = [
                run.totals[measure] if case.sender_sees_every_send else None
                for run, case in zip(runs, cases, strict=True)
            ]
        return totals

    def _job_row(self, jobs: Mapping[str, Ints], number: int) -> Json:
        row: Json = {name: int(column[number]) for name, column in jobs.items()}
        harms = {
            "duplicated": row["duplicates"],
            "partial" if row["effects"] else "missed": row["missing"],
            "stale": row["stale"],
        }
        row["harm"] = next((harm for harm, count in harms.items() if count), "")
        if "latency" in row:
            row["latency"] = (
                "never" if row["latency"] == NEVER else clock_text(row["latency"], self.study.tick)
            )
        return row


def add_pages(app: Flask, study: Study, cases: Sequence[JudgedCase]) -> None:
    """Add the page, and the download of a run as JSON. `cases` are the study's stored verdicts."""
    replay, sweep_edges = StudyReplay(study), edges(study, cases)

    @app.get("/")
    def page() -> str:
        selection, problems = replay.read(request.args)
        view = None
        try:
            view = None if problems else replay.view(selection)
        except InputError as error:
            problems["setting"] = str(error)
        return render_template(
            "study.html",
            study=study,
            settings={setting.label: shown_label(setting) for setting in study.settings},
            typed=request.args,
            choice=selection,
            problems=problems,
            fields=_FORM_FIELDS,
            world_hash=replay.world_hash(selection.setting),
            has_changed="setting" not in problems and replay.has_changed(request.args, selection),
            view=view,
            link=lambda **changes: replay.link(selection, **changes),
            notes=notes.assumptions(study),
            edges=sweep_edges,
            limits=list(map(wording.limit, study.require)),
        )

    @app.get("/run")
    def download() -> Response:
        selection, problems = replay.read(request.args)
        setting, job = study.settings[selection.setting], selection.job or 0
        if problems or replay.has_changed(request.args, selection):
            return Response("There is no such run.", status=404, mimetype="text/plain")
        runs = job_view_of(setting).as_json(selection.seed, job)
        return Response(json.dumps(runs) + "\n", mimetype="application/json")
