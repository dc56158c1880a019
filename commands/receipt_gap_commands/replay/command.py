"""receipt-gap play: serve the replay on loopback."""

import logging
import socket
import threading
import webbrowser
from argparse import Namespace
from urllib.parse import urlencode

from werkzeug.serving import make_server

from receipt_gap.model import POLICIES, RANGES, World
from receipt_gap_commands.finding import find_study, stored_cases
from receipt_gap_commands.replay.server import create_app
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present.edges import JudgedCase
from receipt_gap_workflow.reading.document import Node, normalised
from receipt_gap_workflow.study.study import Study

HOST = "127.0.0.1"


def play(options: Namespace) -> int:
    study, cases = None, list[JudgedCase]()
    if options.study:
        study = find_study(options.study, options.setting, options.world_hash)
        cases = stored_cases(options.study, study)
    elif options.setting or options.world_hash:
        raise InputError("--setting and --world-hash belong to a --study; give that too")
    opened = _opened(options, study)
    port = Node(options.port, "--port")
    try:
        listener = socket.create_server((HOST, port.count(0, 65535)))
    except OSError as error:
        port.fail(f"{error.strerror}; choose another, or leave it out for any free port")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(HOST, 0, create_app(study, cases), threaded=True, fd=listener.fileno())
    address = f"http://{HOST}:{listener.getsockname()[1]}/{opened}"
    print(f"The replay is at {address} (Ctrl-C stops it)", flush=True)
    if not options.no_browser:
        # A text browser does not return until it has been served.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    server.serve_forever()
    return 0


def _opened(options: Namespace, study: Study | None) -> str:
    """The end of the address. On the frozen page, the query holds the world alone."""
    query, view, jobs = dict[str, object](), dict[str, object](), World.jobs
    if study:
        point = (
            study.select(normalised(options.setting))[0] if options.setting else study.settings[0]
        )
        query, jobs = {"setting": point.label} if options.setting else {}, point.world.jobs
    if options.seed:
        query["seed"] = Node(options.seed, "--seed").count(*RANGES["seed"])
    if options.policy:
        names = study.policy_names if study else list(POLICIES)
        view["policy"] = Node(options.policy, "--policy").choice(names, "policy")
    if options.job:
        view["job"] = Node(options.job, "--job").count(0, jobs - 1)
    search = urlencode(query | view if study else query)
    anchor = ("job" if "job" in view else "") if study else urlencode(view)
    return (f"?{search}" if search else "") + (f"#{anchor}" if anchor else "")
