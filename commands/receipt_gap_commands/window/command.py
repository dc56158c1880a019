"""receipt-gap window: can retries repeat work, lose it, or write over a newer value?"""

import re
from argparse import Namespace
from fractions import Fraction

from receipt_gap.fields import CHANCE
from receipt_gap.lab.search import worst_of
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap_commands.main import WINDOW_OPTIONS, option_name
from receipt_gap_commands.options import assignments, chosen
from receipt_gap_commands.window import screen
from receipt_gap_commands.window.answers import IS_SAFE, ReceiverAnswer, answer_for, assumptions
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.lab_wording import EXIT_CODES
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_tick
from receipt_gap_workflow.reading.policies import Named
from receipt_gap_workflow.reading.values import Context, read_value
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study import limits
from receipt_gap_workflow.study.service.reading import ServiceReader
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_stacks
from receipt_gap_workflow.text import json_text
from receipt_gap_workflow.units import duration_text

_COARSEST_TICK = Fraction(1, 1000)
_FAULTS = {
    "crash": ("crash", "crash_before_effect"),
    "error": ("error_before_effect", "error_after_effect"),
}


def window(options: Namespace) -> int:
    """Print the worst case of each policy. The exit code is 0 if safe, 1 if not, 3 if unknown."""
    given = {
        key: Node(text, option_name(key))
        for key in WINDOW_OPTIONS
        if (text := getattr(options, key)) is not None
    }
    if options.ignore:
        names = [Node(name, "--ignore") for text in options.ignore for name in text.split(",")]
        given["ignore"] = Node(names, "--ignore")
    if options.study:
        for node in given.values():
            node.fail("a study file is judged as it is; put this in the file instead")
        study, unsaid = read_stacks(options.study, exactly=True), list[str]()
    else:
        study, unsaid = _read_options(given)
    answers = [answer_for(case, study.tick) for case in study.cases]
    of_receivers = [answer for answer in answers if isinstance(answer, ReceiverAnswer)]
    particular = [*unsaid, *notes.assumptions(study)]
    if options.wrapper and not (options.wrapper_wait or options.wrapper_backoff):
        particular.append(_wrapper_wait(of_receivers[0]))
    assumes = [*assumptions(study), *particular]
    verdict = worst_of(answer.verdict for answer in answers)
    safe = IS_SAFE[verdict]
    if options.json:
        most = [a.max_safe_attempts for a in of_receivers if a.max_safe_attempts is not None]
        each = [answer.as_json() for answer in answers]
        whole = {"safe": safe, "max_safe_attempts": min(most, default=None), "stacks": each}
        print(json_text((whole if options.study else each[0]) | {"assumes": assumes}), end="")
    elif options.verbose:
        print(*screen.in_full(answers, assumes), sep="\n")
    else:
        # Only a safe verdict rests on the general assumptions.
        print(*screen.one_screen(answers, assumes if safe else particular), sep="\n")
    return EXIT_CODES[verdict]


def _wrapper_wait(answer: ReceiverAnswer) -> str:
    words = "The wrapper does not wait between its calls; if yours does, give --wrapper-wait."
    if answer.verdict == "holds" and answer.retention and answer.span is not None and answer.tick:
        spare = duration_text((answer.retention - answer.span) * answer.tick)
        return f"{words} Waits that add up to {spare} would make it unsafe."
    return words


def _parts(node: Node, example: str, *words: str) -> Node:
    """Read an option that is one of `words`, or else NAME=VALUE pairs such as `example`."""
    if node.is_word(*words):
        return node
    return node.holding(assignments([node.text()], node.origin, example))


def _backoff(node: Node) -> Node:
    return _parts(node, "base=1s", "none")


def _read_options(given: dict[str, Node]) -> tuple[Study, list[str]]:
    """Return the options as a study of one job, and what had to be assumed for want of them."""
    at = Node("", "window")
    if "config" in given and "client" not in given:
        raise InputError("with --config, give --client to say whose it is: envoy, istio or grpc")
    # With no key, nothing can expire. A config never makes one.
    sends_no_key = given["key"].is_word("none") if "key" in given else "config" in given
    if sends_no_key:
        given.setdefault("retention", at.holding("forever"))
    if "retention" not in given and "key" in given:
        raise InputError("give --retention: how long the receiver keeps a key, or `forever`")
    if "retention" not in given:
        raise InputError("give a study file, or --retention with --client or --timeout")
    if given["retention"].text() == "0":
        given["retention"].fail("0 could mean two things; write `forever`, or give --key none")
    # A coarser tick could only round in the user's favour.
    tick = min(read_tick(given.pop("tick")), _COARSEST_TICK) if "tick" in given else _COARSEST_TICK
    context = Context(tick)
    unsaid = []
    if "delay" not in given:
        unsaid.append("No --delay was given, so the network is all but instant.")
    world = {"jobs": at.holding("1"), "delay": at.holding(duration_text(tick))}
    world |= {key: given.pop(key) for key in ("retention", "delay", "reset_at") if key in given}
    breaks = given.pop("connection_breaks", None)
    if receiver := _receiver(given, world["retention"], at, unsaid):
        world["receiver"] = at.holding(receiver | ({"connection_breaks": breaks} if breaks else {}))
    elif breaks:  # A receiver with no design acts in one step, so a break changes nothing.
        read_value(CHANCE, breaks, context)
    policy = _policy(given, at)
    try:
        setting = ServiceReader(context, tick=None).read_setting(Named("", world, at), [policy], [])
    except InputError as error:
        message = str(error).replace("`key: ", "`--key ").replace("`design: ", "`--design ")
        raise InputError(message) from None
    # A config with no time limit is complete as it stands, so it is judged and not refused.
    if "config" not in policy.fields and (problem := limits.timeout_problem(setting.cases[0])):
        raise InputError(re.sub(r"a `(\w+)`", r"--\1", problem))
    return Study("", tick, range(1), (setting,), assumptions=context.assumptions), unsaid


def _receiver(
    given: dict[str, Node], retention: Node, at: Node, unsaid: list[str]
) -> dict[str, Node]:
    """Return the receiver's keys. With a design, what is left unsaid is taken at its worst."""
    fields: dict[str, Node] = {
        key: given.pop(key) for key in ("design", "processing", "lease", "against") if key in given
    }
    implied = retention.is_word(*KEY_WINDOWS) and KEY_WINDOWS[retention.text()].design
    if not fields and not implied:
        return {}
    if against := fields.pop("against", None):
        texts = [] if against.is_word("none") else [against.text()]
        threats = chosen(texts, against.origin, _FAULTS, "threat")
        for threat, chances in _FAULTS.items():
            if threat not in threats:
                fields |= {chance: at.holding("0") for chance in chances}
    if "lease" not in fields:
        unsaid.append("No --lease was given, so a claim that can lapse may do so at any time.")
    return {"lease": at.holding("1ms")} | fields


def _policy(given: dict[str, Node], at: Node) -> Named:
    """Return the options that are left, once the world has taken its own, as a policy."""
    if client := given.pop("client", None):
        given["preset"] = client
    elif "key" not in given:
        raise InputError("with no --client, say which --key the stack sends")
    if "backoff" in given:
        given["backoff"] = _backoff(given["backoff"])
    if twice := given.get("delivers_twice"):
        given["delivers_twice"] = _parts(twice, "chance=0.1%,after=5min", "yes", "no")
    between = {key: given.pop(key) for key in ("wrapper_wait", "wrapper_backoff") if key in given}
    if len(between) > 1 or (between and "wrapper" not in given):
        raise InputError("give --wrapper, and one of --wrapper-wait and --wrapper-backoff")
    if "wrapper" in given:
        wrapper = {"attempts": given["wrapper"]}
        if wait := between.get("wrapper_wait"):
            wrapper["backoff"] = wait.holding({"base": wait, "factor": wait.holding("1")})
        elif between:
            wrapper["backoff"] = _backoff(between["wrapper_backoff"])
        given["wrapper"] = at.holding(wrapper)
    return Named(client.text() if client else "the client", given, at)
