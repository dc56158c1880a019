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
from receipt_gap_workflow.study.descriptions import parameter_texts, policy_text
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.event_logs import runs_json
from receipt_gap_workflow.study.measures import measures_in
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import ServiceSetting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

JOBS_A_PAGE = 25
_KNOWN_TO_SENDER = ("confirmed", "credits", "attempts")


class Choice(NamedTuple):
    point: int
    policy: int
    seed: int
    job: int | None
    page: int
    sender_only: bool


class StudyReplay:
    def __init__(self, study: Study) -> None:
        self.study, self.labels = study, [point.label for point in study.settings]
        self.run = lru_cache(maxsize=limits.MAX_POLICIES)(self._run)

    def _run(self, point: int, policy: int, seed: int) -> Run:
        own, model = self.study.settings[point], self.study.model
        chosen = own.policies[policy]
        problem = limits.run_problem(own.case(chosen.name))
        if problem or own.case(chosen.name).size.sends > model.most_to_inspect:
            raise InputError(problem or "This world takes too long to run for a page.")
        return engine_for(own).inspect(chosen.name, seed)

    def read(self, query: Mapping[str, str]) -> tuple[Choice, dict[str, str]]:
        """The choice, and what is wrong with any field."""
        problems = {}

        def field(name: str, default: Any, read: Any) -> Any:
            try:
                return read(Node(query[name], "")) if query.get(name, "").strip() else default
            except InputError as error:
                problems[name] = str(error)
                return default

        names = self.study.policy_names
        point = field(
            "setting", 0, lambda node: self.labels.index(node.choice(self.labels, "setting"))
        )
        last_job = self.study.settings[point].world.jobs - 1
        choice = Choice(
            point=point,
            policy=field("policy", 0, lambda node: names.index(node.choice(names, "policy"))),
            seed=field("seed", self.study.seeds[0], lambda node: node.count(*RANGES["seed"])),
            job=field("job", None, lambda node: node.count(0, last_job)),
            page=field("page", 1, lambda node: node.count(1, last_job // JOBS_A_PAGE + 1)),
            sender_only="sender" in query,
        )
        return choice, problems

    def link(self, choice: Choice, **changes: Any) -> str:
        own = choice._replace(**changes)
        query = {
            "setting": self.labels[own.point],
            "seed": own.seed,
            "policy": self.study.policy_names[own.policy],
        }
        extra = {
            "job": own.job,
            "page": own.page if own.page > 1 else None,
            "sender": own.sender_only or None,
        }
        return "?" + urlencode(
            query | {key: int(value) for key, value in extra.items() if value is not None}
        )

    def view(self, choice: Choice) -> Json:
        study, point = self.study, self.study.settings[choice.point]
        runs = [self.run(choice.point, n, choice.seed) for n in range(len(point.policies))]
        run, shown = (
            runs[choice.policy],
            _KNOWN_TO_SENDER if choice.sender_only else measures_in(study.values),
        )
        # The sender cannot rank jobs by their effects, but it knows which were never confirmed.
        order = (
            run.jobs["confirmed"].argsort(kind="stable")
            if choice.sender_only
            else run.worst_first()
        )
        listed = order[(choice.page - 1) * JOBS_A_PAGE :][:JOBS_A_PAGE].tolist()
        job = choice.job if choice.job is not None else next(iter(listed), 0)
        stack = point.policies[choice.policy]
        more: Json = {"over_time": None, "system": None}
        if run.measured and isinstance(point, ServiceSetting):
            more["over_time"] = breakdown.over_time(
                point.world, runs, choice.policy, stack.name, study.tick, choice.sender_only
            )
            if not choice.sender_only:
                more |= breakdown.inside(point.world, point.policies[choice.policy], run.measured)
        return more | {
            "world": parameter_texts(point, study.tick),
            "policy": policy_text(stack, study.tick),
            "totals": {measure: [own.totals[measure] for own in runs] for measure in shown},
            "jobs": [self._job_row(run.jobs, number) for number in listed],
            "pages": ceil(len(order) / JOBS_A_PAGE),
            "job": job,
            "diagram": job_diagram(
                point.cases[choice.policy], choice.seed, job, study.tick, choice.sender_only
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
    replay, found = StudyReplay(study), list(edges(study, cases))

    @app.get("/")
    def page() -> str:
        (choice, problems), view = replay.read(request.args), None
        try:
            view = None if problems else replay.view(choice)
        except InputError as error:
            problems["setting"] = str(error)
        return render_template(
            "study.html",
            study=study,
            settings={point.label: shown_label(point) for point in study.settings},
            typed=request.args,
            choice=choice,
            problems=problems,
            view=view,
            link=lambda **changes: replay.link(choice, **changes),
            notes=notes.assumptions(study),
            edges=found,
            limits=list(map(wording.limit, study.require)),
        )

    @app.get("/run")
    def download() -> Response:
        choice, problems = replay.read(request.args)
        point, job = study.settings[choice.point], choice.job or 0
        if problems:
            return Response("There is no such run.", status=404, mimetype="text/plain")
        runs = runs_json(point, choice.seed, job)
        return Response(json.dumps(runs) + "\n", mimetype="application/json")
