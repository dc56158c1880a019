"""The replay of the published model, whose every parameter is a control on the page."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from flask import Flask, Response, render_template, request

from receipt_gap.model import CHANCES, POLICIES, RANGES, World, last_tick
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.present.diagrams.message_diagram import message_diagram
from receipt_gap_workflow.present.diagrams.svg import pens
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.sources import FROZEN_STUDY
from receipt_gap_workflow.study import stored
from receipt_gap_workflow.study.published.events import published_world_json
from receipt_gap_workflow.study.published.reading import ALIASES, read_world
from receipt_gap_workflow.study.published.storing import controls
from receipt_gap_workflow.study.study_file import read_stacks

# The original's largest world, which still repaints within 100 ms.
MAX_JOBS = 40
MAX_TICKS = 240


class Control(NamedTuple):
    """One field of the page's form."""

    name: str  # as in the original's links
    label: str
    meaning: str
    low: int
    high: int


CONTROLS = (
    Control("seed", "Seed", "Fixes every random draw; all policies share it.", *RANGES["seed"]),
    Control("budget", "Credits", "The most that each policy may spend.", *RANGES["budget"]),
    Control("requestLoss", "Request loss", "Chance, 0 to 1, that a request is lost.", 0, 1),
    Control("ackLoss", "Receipt loss", "Chance, 0 to 1, that its receipt is lost.", 0, 1),
    Control(
        "delay", "One-way delay", "A message takes up to this many ticks.", 1, (MAX_TICKS - 1) // 2
    ),
    Control("timeout", "Retry after", "Ticks of silence before another try.", *RANGES["timeout"]),
    Control(
        "retention",
        "Key retention",
        "Ticks that a key is kept; 0 is for ever.",
        *RANGES["retention"],
    ),
    Control(
        "resetAt", "Forget keys", "Tick at which all keys go; 0 is never.", *RANGES["reset_at"]
    ),
    Control("jobs", "Jobs", "How many jobs there are to get done.", 1, MAX_JOBS),
    Control("horizon", "Last dispatch", "The last tick at which to send.", 1, MAX_TICKS - 2),
)
_LABELS = {
    "once": "Send once",
    "retry": "Retry oldest",
    "random": "Random retry",
    "keyed": "Retry + key",
}


def read_link(query: Mapping[str, list[str]]) -> World:
    """Read a world from a link's query. An error starts with the label of the control at fault."""
    known, nodes = {control.name: control for control in CONTROLS}, {}
    for name, values in query.items():
        if name not in known:
            raise InputError(f"The link has an unknown name, {name!r}; {suggest(name, known)}")
        control, parameter = known[name], ALIASES.get(name, name)
        node = nodes[parameter] = Node(values[0], control.label)
        if len(values) > 1:
            node.fail("is in the link twice")
        node.holding(values[0].strip() or "nothing").number(
            control.low, control.high, whole=parameter not in CHANCES
        )
    world = read_world(nodes)
    if (last_tick(world) or 0) > MAX_TICKS:
        raise InputError(
            f"{known['horizon'].label}: with twice the delay, "
            f"it must come to at most {MAX_TICKS} ticks"
        )
    return world


def add_pages(app: Flask) -> None:
    """Add the page, and the endpoints from which it fetches runs and diagrams."""
    defaults = {"seed": World.seed, **controls(World(), every=True)}
    frozen = read_stacks(FROZEN_STUDY)
    settings = {setting.name: stored.controls(frozen, setting) for setting in frozen.settings}

    @app.get("/")
    def page() -> str:
        return render_template(
            "replay.html",
            controls=CONTROLS,
            defaults=defaults,
            settings=settings,
            labels=_LABELS,
            pens=pens(list(POLICIES)),
            policies=POLICIES,
        )

    @app.get("/run")
    def run() -> Response:
        runs = published_world_json(read_link(request.args.to_dict(flat=False)), POLICIES.values())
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
