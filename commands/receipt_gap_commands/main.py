"""The command line's grammar. A command's module is imported only when it is run."""

import argparse
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import InputError, check_system, reported

WORLD_OPTIONS = {
    "seed": "fixes every random draw (default 1)",
    "jobs": "how many jobs (18)",
    "horizon": "the last tick at which a request may be sent (80)",
    "budget": "the most credits that a policy may spend (60)",
    "request_loss": "the chance that a request is lost (0.2)",
    "ack_loss": "the chance that an acknowledgement is lost (0.4)",
    "delay": "each leg takes 1 to this many ticks (6)",
    "timeout": "ticks until a job may be sent again (8)",
    "retention": "ticks for which a key is kept (0: the whole run)",
    "reset_at": "the tick at which all keys are forgotten (0: never)",
    "job_interval": "ticks between jobs becoming ready (0: all at once)",
    "request_outage": "FROM,TO: ticks in which every request is lost",
    "ack_outage": "FROM,TO: ticks in which every acknowledgement is lost",
}
WINDOW_OPTIONS = {
    "client": "a preset, as `receipt-gap presets` lists them",
    "config": "the deployed file of envoy, istio or grpc",
    "route": "a route in that file: its name or number, a path, or HOST/PATH",
    "method": "or gRPC's method, as METHOD or SERVICE/METHOD",
    "hedge": "how long until a further attempt starts beside the first",
    "timeout": "how long an attempt waits, such as 30s",
    "attempts": "total sends within one call, or unlimited",
    "backoff": "such as base=1s,factor=2,cap=30s,jitter=full",
    "connect_timeout": "how long connecting may take besides (default: the preset's)",
    "queue_wait": "the longest that an attempt waits in a queue of tasks or messages",
    "delivers_twice": "yes, no, or a second call such as chance=0.1%%,after=5min",
    "deadline": "when a call ends, whatever attempts are left",
    "wrapper": "how many times an outer loop calls the client",
    "wrapper_wait": "how long that loop waits between calls, such as 30s",
    "wrapper_backoff": "or its backoff, written as for --backoff",
    "key": "none, per-operation, per-call or per-attempt",
    "retention": "the key's life: a duration, a receiver such as sqs-fifo, or forever",
    "delay": "the longest one-way delay (default: one tick)",
    "reset_at": "when the receiver forgets every key, if it ever does",
    "design": "the receiver's, as `receipt-gap lab designs` lists them",
    "processing": "the longest that its work takes (default, with a design: any time)",
    "lease": "when its claims lapse (default: at any time)",
    "against": "which of crash,error can happen to it (default both), or none",
    "connection_breaks": "0 if a connection never breaks in mid-work (default: it can)",
    "tick": "a resolution finer than 1ms, if the times need one",
}
_STAND_IN_OPTIONS = {
    "port": "for a client whose address is fixed (default: any free port)",
    "host": "the address to listen on (127.0.0.1)",
    "key_header": "where the key is (Idempotency-Key)",
    "key_path": "or its path in a JSON body, or its name in a form, in XML or in the query",
    "effect": "which requests count, as in 'POST /v1/charges' (default: the one write)",
    "answer": "the JSON that a request gets when it meets no fault",
}
# The handlers that run under a progress bar. `check` and `fix` are the lab's.
_MAY_TAKE_LONG = (
    *("learn", "verify", "diff", "world", "window"),
    *("check", "fix", "probe", "probe_client"),
)
_THREATS = "of overlap, crash, error, slow, expiry, new-key, changed, other (default all)"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:
        from importlib.metadata import version  # slow to load, and --help does without

        print(f"receipt-gap {version('receipt-gap')}")
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def option_name(key: str) -> str:
    """Return the option for a study file's key, such as --ack-loss for ack_loss."""
    return f"--{key.replace('_', '-')}"


def _command(group: Any, name: str, handler: str, about: str) -> Any:
    parser = group.add_parser(name, help=about, description=about, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


def _add_json(parser: Any) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_keys(parser: Any, about_each_key: dict[str, str]) -> None:
    for key, about in about_each_key.items():
        parser.add_argument(option_name(key), help=about, metavar="X")


def _add_studies(commands: Any) -> None:
    run = _command(commands, "run", "run:run", "run a study, or the frozen one")
    run.epilog = "Anything after -- goes to Snakemake."
    run.add_argument("study", nargs="?", type=Path, help="a study file, in YAML or JSON")
    run.add_argument("--out", type=Path, metavar="DIR", help="default: results/studies/NAME")
    run.add_argument("--cores", metavar="N", default="all", help="default: all")
    run.add_argument("--setting", metavar="NAME", help="recompute it, and compare with the record")
    run.add_argument("--dry-run", action="store_true", help="say how many runs and how much disk")
    run.add_argument("--check", action="store_true", help="exit with 1 unless all meet `require`")
    run.add_argument("--verbose", action="store_true", help="show more cases, the log and digests")
    init = _command(commands, "init", "folders:init", "write a commented study file to start from")
    init.add_argument("file", nargs="?", type=Path, default=Path("study.yaml"))
    schema = _command(commands, "schema", "schema:schema", "print a JSON Schema of study files")
    schema.add_argument("--markdown", action="store_true", help="print tables of the keys instead")
    verify = _command(commands, "verify", "folders:verify", "audit results by recomputing them")
    verify.epilog = "Exit codes: 0 verified, 1 something differs, 3 reproduced by other source."
    verify.add_argument(
        "path", nargs="?", type=Path, default=Path("results"), help="a folder, or a results.json"
    )
    diff = _command(commands, "diff", "diff.command:diff", "did a change make any harm worse?")
    diff.epilog = "Exit codes: 0 passes, 1 worse, 3 needs review."
    diff.add_argument("base", type=Path, help="a study file or a results folder, before the change")
    diff.add_argument("head", type=Path, help="the same, after it")
    written = diff.add_mutually_exclusive_group()
    written.add_argument("--markdown", action="store_true", help="print a pull request's comment")
    _add_json(written)
    clean = _command(commands, "clean", "folders:clean", "clear cached work that no study uses")
    clean.add_argument("--all", action="store_true", help="clear all cached work; results stay")


def _add_learn(commands: Any) -> None:
    learn = _command(
        commands, "learn", "learn.command:learn", "write a study from traces or an access log"
    )
    learn.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="OTLP JSON, Jaeger's JSON, or a log"
    )
    learn.add_argument(
        "--out", type=Path, default=Path("study.yaml"), metavar="FILE", help="default: study.yaml"
    )
    learn.add_argument("--root", metavar="NAME", help="the entry point (default: the busiest)")
    learn.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="COLUMN=NAME",
        help="a log's name for id, start, end, duration, status, method or path; repeatable",
    )
    _add_json(learn)


def _add_fix(commands: Any) -> None:
    fix = _command(commands, "fix", "fix.command:fix_study", "search for changes that fix one case")
    fix.epilog = "Exit codes: 0 a fix or no need of one, 1 no fix, 3 unfinished or undecided."
    fix.add_argument("study", type=Path, help="a study file, in YAML or JSON")
    fix.add_argument("--setting", metavar="NAME", help="which setting, if there are several")
    fix.add_argument("--policy", metavar="NAME", help="which policy, if there are several")
    fix.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATH",
        help="leave this as it is, such as gateway.timeout, design or outbox; repeatable",
    )
    fix.add_argument("--write", type=Path, metavar="FILE", help="save the fixed case as a study")
    fix.add_argument(
        "--budget", default="100", metavar="N", help="millions of sends to search with (100)"
    )
    fix.add_argument("--out", type=Path, metavar="DIR", help="default: results/studies/NAME-fix")
    fix.add_argument("--cores", metavar="N", default="all", help="default: all")
    _add_json(fix)


def _add_worlds(commands: Any) -> None:
    world = _command(commands, "world", "world:world", "run one world, under each policy")
    _add_keys(world, WORLD_OPTIONS)
    world.add_argument(
        "--study", help="a study's file, results folder or name, to take a world from"
    )
    world.add_argument("--setting", metavar="NAME", help="which of that study's settings")
    world.add_argument("--policy", action="append", metavar="NAME", help="only this; repeatable")
    world.add_argument("--job", metavar="N", help="print what happened to this job")
    world.add_argument("--world-hash", metavar="HASH", help="refuse any world but this one")
    shown = world.add_mutually_exclusive_group()
    shown.add_argument("--events", action="store_true", help="print what happened, tick by tick")
    _add_json(shown)
    play = _command(commands, "play", "replay.command:play", "replay a world in the browser")
    play.add_argument("--study", help="a study's file, results folder or name")
    play.add_argument("--setting", metavar="NAME", help="which of that study's settings to open")
    play.add_argument("--seed", metavar="N", help="which seed to open")
    play.add_argument("--policy", metavar="NAME", help="which policy to open")
    play.add_argument("--job", metavar="N", help="which job's messages to open")
    play.add_argument("--world-hash", metavar="HASH", help="refuse any world but this one")
    play.add_argument("--port", metavar="N", default="0", help="default: any free port")
    play.add_argument("--no-browser", action="store_true", help="only print the address")
    window = _command(
        commands, "window", "window.command:window", "can retries repeat, lose or overwrite work?"
    )
    window.epilog = "Exit codes: 0 safe, 1 unsafe, 3 unknown until more is stated."
    window.add_argument("study", nargs="?", type=Path, help="a study file, in place of options")
    _add_keys(window, WINDOW_OPTIONS)
    window.add_argument(
        "--ignore",
        action="append",
        metavar="NAME",
        help="accept a setting in --config that the model has no rule for (may be repeated)",
    )
    window.add_argument("--verbose", action="store_true", help="show every case and assumption")
    _add_json(window)
    _command(commands, "presets", "presets:presets", "list real clients' schedules and key windows")


def _add_lab(commands: Any) -> None:
    lab = commands.add_parser("lab", help="find orderings that break an idempotency design")
    actions = lab.add_subparsers(required=True, metavar="{designs,check,fix,run}")
    run = _command(actions, "run", "lab.commands:run", "play scenarios against designs")
    run.epilog = "Exit codes: 0 as declared, 1 an expectation fails."
    run.add_argument(
        "file", nargs="?", type=Path, help="JSON or YAML; default: the eight scenarios"
    )
    run.add_argument("--design", action="append", metavar="NAME", help="only this; repeatable")
    run.add_argument("--scenario", action="append", metavar="NAME", help="only this; repeatable")
    run.add_argument("--explain", action="store_true", help="explain each step")
    _add_json(run)
    about = "list the named designs against the threats"
    _add_json(_command(actions, "designs", "lab.commands:designs", about))
    check = _command(
        actions, "check", "lab.commands:check", "search every ordering against a design"
    )
    check.epilog = "Exit codes: 0 holds, 1 violated, 3 inconclusive."
    fix = _command(
        actions, "fix", "lab.commands:fix", "find the fewest changes that make a design safe"
    )
    for action in (check, fix):
        action.add_argument("design", nargs="?", help="one from `lab designs`, or from --file")
        action.add_argument("--set", action="append", default=[], metavar="SWITCH=VALUE")
        action.add_argument("--file", type=Path, help="a scenario file with requests and designs")
        action.add_argument("--against", action="append", metavar="A,B", help=_THREATS)
    check.add_argument(
        "--study", metavar="FILE", help="in place of a design: this study's handlers"
    )
    check.add_argument("--setting", metavar="NAME", help="only this setting of that study")
    for option in ("--study", "--setting"):  # accepted only to point to `receipt-gap fix`
        fix.add_argument(option, help=argparse.SUPPRESS)
    fix.add_argument(
        "--keep", action="append", default=[], metavar="SWITCH", help="leave this as it is"
    )
    _add_json(fix)
    check.add_argument(
        "--requests", metavar="A,B", help="default: first,retry,new_key,changed,other"
    )
    check.add_argument(
        "--faults", metavar="A,B", help="of lose, fail, expire, lapse (default all), or none"
    )
    check.add_argument("--max-states", metavar="N", help="stop here, as inconclusive")
    check.add_argument(
        "--save", type=Path, metavar="FILE", help="write counterexamples as scenarios"
    )
    _add_json(check)


def _add_probe(commands: Any) -> None:
    probe = _command(
        commands, "probe", "probe.command:probe", "try the lab's threats on a running service"
    )
    probe.epilog = "Exit codes: 0 all that ran hold, 1 a violation, 2 no service, 3 inconclusive."
    probe.add_argument("file", nargs="?", type=Path, default=Path("probe.yaml"))
    probe.add_argument("--init", action="store_true", help="write a commented file to start from")
    probe.add_argument("--dry-run", action="store_true", help="say what would be sent, and stop")
    probe.add_argument(
        "--checks", action="append", metavar="A,B", help="run only these, whatever the file names"
    )
    probe.add_argument(
        "--allow-host", action="append", default=[], metavar="HOST", help="one that is not loopback"
    )
    client = _command(
        commands, "probe-client", "probe.command:probe_client", "see how a real client retries"
    )
    client.usage = "%(prog)s [OPTIONS] -- COMMAND ... {url}"
    client.epilog = (
        "The command runs once with no fault, then once for each. Exit codes are the probe's."
    )
    _add_keys(client, _STAND_IN_OPTIONS)
    client.add_argument(
        "--patience", default="30s", metavar="X", help="how long each run may go on (30s)"
    )
    for command in (probe, client):
        command.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")
        _add_json(command)


def parser() -> argparse.ArgumentParser:
    """Build the parser. Each command sets `handler` to MODULE:FUNCTION within this package."""
    about = "Measure what retries do when acknowledgements are lost. Bad input exits with 2."
    top = _Parser(prog="receipt-gap", description=about)
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = top.add_subparsers(title="commands", metavar="COMMAND")
    for add in (_add_studies, _add_fix, _add_learn, _add_worlds, _add_lab, _add_probe):
        add(commands)
    return top


@contextmanager
def _under_a_bar() -> Iterator[None]:
    """Show a progress bar. On a terminal, printed text is held until the bar has gone."""
    held = io.StringIO()
    try:
        with (
            progress.shown("Working", sys.stderr),
            redirect_stdout(held) if sys.stderr.isatty() else nullcontext(),
        ):
            yield
    finally:
        sys.stdout.write(held.getvalue())


def main(words: list[str] | None = None) -> NoReturn:
    """Run the command that `words` give, or else sys.argv, and exit with its code."""
    words = sys.argv[1:] if words is None else words
    passes_on = words[:1] in (["run"], ["probe-client"]) and "--" in words
    split = words.index("--") if passes_on else len(words)
    with reported():
        options = parser().parse_args(words[:split] or ["--help"])
        if "handler" not in options:
            raise InputError("give a command (see receipt-gap --help)")
        check_system()
        options.after_dashes = words[split + 1 :]
        module, function = options.handler.split(":")
        if function in ("verify", "diff"):
            gc.set_threshold(200_000)  # a large sweep makes many objects that are never garbage
        with _under_a_bar() if function in _MAY_TAKE_LONG else nullcontext():
            code = getattr(import_module(f"{__package__}.{module}"), function)(options)
        sys.stdout.flush()
    sys.exit(code)
