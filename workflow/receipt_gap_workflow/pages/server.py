"""The replay's server. The page draws what this computes, with the same model.py as a study."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from flask import Flask, Response, render_template, request

from receipt_gap.model import POLICIES, World, last_tick
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.study_file import read_stacks
from receipt_gap_workflow.inputs.worlds import ALIASES, read_world
from receipt_gap_workflow.outputs.tally import controls
from receipt_gap_workflow.outputs.world_json import world_json
from receipt_gap_workflow.pages.diagram import message_diagram
from receipt_gap_workflow.pages.svg import policy_colours
from receipt_gap_workflow.sources import FROZEN_STUDY

# The original's largest world, which still repaints within 100 ms.
MAX_JOBS = 40
MAX_TICKS = 240


class Control(NamedTuple):
    name: str  # as in the original's links
    label: str
    meaning: str


CONTROLS = (
    Control("seed", "Seed", "Picks the luck; all policies share it."),
    Control("budget", "Credits", "The most that each policy may spend."),
    Control("requestLoss", "Request loss", "Chance, 0 to 1, that a request is lost."),
    Control("ackLoss", "Receipt loss", "Chance, 0 to 1, that its receipt is lost."),
    Control("delay", "One-way delay", "A message takes up to this many ticks."),
    Control("timeout", "Retry after", "Ticks of silence before another try."),
    Control("retention", "Key retention", "Ticks that a key is kept; 0 is for ever."),
    Control("resetAt", "Forget keys", "Tick at which all keys go; 0 is never."),
    Control("jobs", "Jobs", "How many jobs there are to get done."),
    Control("horizon", "Last dispatch", "The last tick at which to send."),
)
_LABELS = {
    "once": "Send once",
    "retry": "Retry oldest",
    "random": "Random retry",
    "keyed": "Retry + key",
}


def read_link(query: Mapping[str, list[str]]) -> World:
    labels, nodes = {control.name: control.label for control in CONTROLS}, {}
    for name, values in query.items():
        if name not in labels:
            raise InputError(f"The link has an unknown name, {name!r}; {suggest(name, labels)}")
        node = nodes[ALIASES.get(name, name)] = Node(values[0], f"{labels[name]} ({name})")
        if len(values) > 1:
            node.fail("is in the link twice")
        if name == "delay":
            node.count(1, MAX_TICKS)  # so that a link can never name a file
    world = read_world(nodes, None, Path(), Node("", "link"))
    if world.jobs > MAX_JOBS or (last_tick(world) or MAX_TICKS + 1) > MAX_TICKS:
        raise InputError(
            f"This world is too large to draw. The limit is {MAX_JOBS} jobs and {MAX_TICKS} ticks "
            "(the last dispatch plus twice the delay); `receipt-gap world` runs larger ones."
        )
    return world


def create_app() -> Flask:
    app = Flask(__name__)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    defaults = {"seed": World.seed, **controls(World(), every=True)}
    settings = {p.setting: controls(p.world, every=False) for p in read_stacks(FROZEN_STUDY).points}

    @app.get("/")
    def page() -> str:
        return render_template(
            "replay.html",
            controls=CONTROLS,
            defaults=defaults,
            settings=settings,
            labels=_LABELS,
            colours=policy_colours(list(POLICIES)),
        )

    @app.get("/run")
    def run() -> Response:
        runs = world_json(read_link(request.args.to_dict(flat=False)), POLICIES.values())
        return Response(json.dumps(runs) + "\n", mimetype="application/json")

    @app.get("/diagram/<any(all, sender):view>/<policy>/<int:job>")
    def diagram(view: str, policy: str, job: int) -> dict[str, str]:
        world = read_link(request.args.to_dict(flat=False))
        chosen = POLICIES[Node(policy, "policy").choice(POLICIES)]
        return {"svg": message_diagram(world, chosen, job, None, sender_only=view == "sender")}

    @app.errorhandler(InputError)
    def refuse(error: InputError) -> dict[str, str]:
        # The page shows this; an error status would put a line in the browser's console too.
        return {"error": str(error)}

    @app.after_request
    def keep_local(response: Response) -> Response:
        policy = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:"
        response.headers["Content-Security-Policy"] = policy
        return response

    return app
