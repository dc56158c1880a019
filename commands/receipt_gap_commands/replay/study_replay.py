"""The replay of any study's worlds. The address holds the whole state, and the server draws it."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple
from urllib.parse import urlencode

from flask import Flask, Response, render_template, request

from receipt_gap.model import RANGES
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.runs import Ints
from receipt_gap_commands.replay import breakdown
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.diagrams.job_diagram import job_diagram
from receipt_gap_workflow.present.edges import JudgedCase, edges
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study import limits
from receipt_gap_workflow.study.analyses import analysis_of, parameter_texts
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.event_logs import event_log_of
from receipt_gap_workflow.study.measures import measures_in
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import ServiceSetting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

JOBS_A_PAGE = 25
_KNOWN_TO_SENDER = ("confirmed", "credits", "attempts")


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

    def _run(self, setting_index: int, policy_index: int, seed: int) -> Run:
        setting = self.study.settings[setting_index]
        case = setting.cases[policy_index]
        problem = limits.run_problem(case)
        if problem or case.size.sends > self.study.model.most_to_inspect:
            raise InputError(problem or "This world takes too long to run for a page.")
        return engine_for(setting).inspect(self.study.policy_names[policy_index], seed)

    def read(self, query: Mapping[str, str]) -> tuple[Selection, dict[str, str]]:
        """Return what a query selects, and a message for each of its fields that is wrong."""
        problems = {}

        def field(name: str, default: Any, read: Any) -> Any:
            try:
                return read(Node(query[name], "")) if query.get(name, "").strip() else default
            except InputError as error:
                problems[name] = str(error)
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
            sender_only="sender" in query,
        )
        return selection, problems

    def link(self, selection: Selection, **changes: Any) -> str:
        """Return the query string for a selection with some of its fields changed."""
        target = selection._replace(**changes)
        query = {
            "setting": self.labels[target.setting],
            "seed": target.seed,
            "policy": self.study.policy_names[target.policy],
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
        run = runs[selection.policy]
        measures = study.worth_showing(measures_in(study.values))
        shown = _KNOWN_TO_SENDER if selection.sender_only else measures
        # The sender cannot rank jobs by their effects, but it knows which were never confirmed.
        order = (
            run.jobs["confirmed"].argsort(kind="stable")
            if selection.sender_only
            else run.worst_first()
        )
        listed = order[(selection.page - 1) * JOBS_A_PAGE :][:JOBS_A_PAGE].tolist()
        job = selection.job if selection.job is not None else next(iter(listed), 0)
        stack = setting.policies[selection.policy]
        more: Json = {"over_time": None, "system": None}
        if run.measured and isinstance(setting, ServiceSetting):
            more["over_time"] = breakdown.over_time(
                setting.world, runs, selection.policy, stack.name, study.tick, selection.sender_only
            )
            if not selection.sender_only:
                more |= breakdown.inside(
                    setting.world, setting.policies[selection.policy], run.measured
                )
        return more | {
            "world": parameter_texts(setting, study.tick),
            "policy": analysis_of(setting.cases[selection.policy]).policy_text(study.tick),
            "totals": {measure: [each.totals[measure] for each in runs] for measure in shown},
            "jobs": [self._job_row(run.jobs, number) for number in listed],
            "pages": ceil(len(order) / JOBS_A_PAGE),
            "job": job,
            "diagram": job_diagram(
                setting.cases[selection.policy],
                selection.seed,
                job,
                study.tick,
                selection.sender_only,
            ),
        }

    def _job_row(self, jobs: Mapping[str, Ints], number: int) -> Json:
        row: Json = {name: int(column[number]) for name, column in jobs.items()}
        if "latency" in row:
            row["latency"] = (
                "never" if row["latency"] == NEVER else time_text(row["latency"], self.study.tick)
            )
        return row


def add_pages(app: Flask, study: Study, cases: Sequence[JudgedCase]) -> None:
    """Add the page, and the download of a run as JSON. `cases` are the study's stored verdicts."""
    replay, sweep_edges = StudyReplay(study), list(edges(study, cases))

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
        if problems:
            return Response("There is no such run.", status=404, mimetype="text/plain")
        runs = event_log_of(setting).as_json(selection.seed, job)
        return Response(json.dumps(runs) + "\n", mimetype="application/json")
