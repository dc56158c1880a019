"""The replay's server. The pages draw what it computes, with the same models as a study."""

from collections.abc import Sequence
from pathlib import Path

from flask import Flask, Response
from jinja2 import FileSystemLoader

from receipt_gap_commands.replay import playground, study_replay
from receipt_gap_workflow.present.edges import JudgedCase
from receipt_gap_workflow.present.report import TEMPLATES
from receipt_gap_workflow.study.study import Study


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
