"""receipt-gap play: serve the replay on loopback. It runs the same models as a study."""

import logging
import socket
import threading
import webbrowser
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlencode, urlunsplit

from flask import Flask, Response
from jinja2 import FileSystemLoader
from werkzeug.serving import make_server

from receipt_gap.model import POLICIES, RANGES, World
from receipt_gap_commands.finding import find_study, stored_cases
from receipt_gap_commands.replay import playground, study_replay
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present.edges import JudgedCase
from receipt_gap_workflow.present.report import TEMPLATES
from receipt_gap_workflow.reading.document import Node, normalised
from receipt_gap_workflow.study.stored import world_hash
from receipt_gap_workflow.study.study import Study

HOST = "127.0.0.1"


def play(options: Namespace) -> int:
    """Serve the replay until it is interrupted, and open it in a browser."""
    study, cases = None, list[JudgedCase]()
    if options.study:
        study = find_study(options.study, options.setting, options.world_hash)
        cases = stored_cases(options.study, study)
    elif options.setting or options.world_hash:
        raise InputError("--setting and --world-hash belong to a --study; give that too")
    suffix = _address_suffix(options, study)
    port = Node(options.port, "--port")
    try:
        listener = socket.create_server((HOST, port.count(0, 65535)))
    except OSError as error:
        port.fail(f"{error.strerror}; choose another, or leave it out for any free port")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(HOST, 0, create_app(study, cases), threaded=True, fd=listener.fileno())
    address = f"http://{HOST}:{listener.getsockname()[1]}/{suffix}"
    print(f"The replay is at {address} (Ctrl-C stops it)", flush=True)
    if not options.no_browser:
        # A text browser does not return until it has been served.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.serve_forever()
    return 0


def create_app(study: Study | None = None, cases: Sequence[JudgedCase] = ()) -> Flask:
    """Return the replay of a study, or with None of the published model's playground."""
    app = Flask(__name__)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.jinja_loader = FileSystemLoader([Path(app.root_path, "templates"), TEMPLATES])
    if study:
        study_replay.add_pages(app, study, cases)
    else:
        playground.add_pages(app)

    @app.after_request
    def keep_local(response: Response) -> Response:
        policy = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:"
        response.headers["Content-Security-Policy"] = policy
        return response

    return app


def _address_suffix(options: Namespace, study: Study | None) -> str:
    """Return the query and fragment that open the page at what the options name."""
    world: dict[str, object] = {}
    view: dict[str, object] = {}
    jobs = World.jobs
    if study:
        setting = study.settings[0]
        if options.setting:
            setting = study.select(normalised(options.setting))[0]
            world["setting"] = setting.label
        jobs = setting.world.jobs
    if options.seed:
        world["seed"] = Node(options.seed, "--seed").count(*RANGES["seed"])
    if options.policy:
        names = study.policy_names if study else list(POLICIES)
        view["policy"] = Node(options.policy, "--policy").choice(names, "policy")
    if options.job:
        view["job"] = Node(options.job, "--job").count(0, jobs - 1)
    if study:
        if world or view:  # The link then warns if it is opened on a changed study.
            world["world-hash"] = world_hash(study, setting)
        query, fragment = urlencode(world | view), "job" if "job" in view else ""
    else:  # The frozen page's query holds the world alone, as the original's links do.
        query, fragment = urlencode(world), urlencode(view)
    return urlunsplit(("", "", "", query, fragment))
