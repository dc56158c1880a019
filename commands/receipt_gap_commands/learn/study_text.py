"""Writing a fitted system as a commented study.

The only text that it takes from the data is services' names and verbs, and those pass through
`plain_name`. A span's name, a path and a host may all be private, and none of them is used here.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import yaml

from receipt_gap.fields import keys_of
from receipt_gap.model import POLICIES
from receipt_gap.presets import PRESETS
from receipt_gap.service.receivers import MAX_REPEATS
from receipt_gap.service.senders import MAX_LAYERS
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_commands.learn.jobs import Observation
from receipt_gap_commands.learn.layers import ASSUMED_ATTEMPTS, FittedLayer
from receipt_gap_commands.learn.services import (
    UNSEEN_FACTOR,
    UNSEEN_PERCENTILE,
    FittedCall,
    FittedService,
    Share,
    Stage,
    System,
)
from receipt_gap_commands.learn.spans import Operation
from receipt_gap_workflow.text import SCREEN_COLUMNS, counted, wrapped
from receipt_gap_workflow.units import percent, rough_duration

_RESERVED = {*keys_of(ServiceWorld), *PRESETS, *POLICIES, "caller", "none", "timeout", "duration"}
# A word with a sign of an e-mail address or a URL, an IP address, or a UUID.
_PRIVATE = re.compile(r"\S*[@%?=/]\S*|(\d+\.){3}\d+|\w{8}(-\w{4}){3}-\w{12}")


class _Line(NamedTuple):
    text: str
    comment: str = ""


def plain_name(text: str) -> str:
    """Return a name of letters, digits and dashes, without any word that could be an ID."""
    words = re.findall(r"[^\W_]+", _PRIVATE.sub("", text))
    return "-".join(word for word in words if sum(map(str.isdigit, word)) < 3)[:28].strip("-")


def _unused_name(name: str, taken: Sequence[str], kind: str) -> str:
    """Return a name that is not taken, and that neither YAML nor a study gives a meaning."""
    if not name[:1].isalpha() or name in _RESERVED or yaml.safe_load(name) != name:
        name = f"{kind}-{name}".strip("-")
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (name, *numbered) if each not in taken)


def service_names(system: System) -> dict[Operation, str]:
    """Name each operation by its service, and by its verb too if the service has several."""
    names: dict[Operation, str] = {}
    operations = [service.operation for service in system.services]
    for operation in operations:
        name = plain_name(operation.service)
        if sum(other.service == operation.service for other in operations) > 1:
            name = f"{name}-{plain_name(operation.verb)}".strip("-")
        names[operation] = _unused_name(name, list(names.values()), "service")
    return names


def things_to_fill_in(system: System) -> list[str]:
    """Return what the data cannot show, and what the study assumes. Each starts with its topic."""
    items = []
    if not system.only_reads:
        items += [
            "Keys. None is assumed, so every repeat is a duplicate. Give a `key` to each layer "
            "that sends one, and a `design` to each service that checks it.",
            "Effects. Each service that is not a read is assumed to have one, before its calls and "
            "before any error. Remove or move those that are not so.",
        ]
    operations = {service.operation for service in system.services}
    links = (each for (_, callee), each in system.layers.items() if callee in operations)
    layers = [layer for each in links for layer in each]
    if any(not layer.timeout or layer.attempts_basis != "measured" for layer in layers):
        items.append(
            "Retries. Take each `attempts` and `timeout` that is assumed from your config."
        )
    return [
        *items,
        f"The caller. Its retries do not show in the data, so it is run with 1 attempt and with "
        f"{ASSUMED_ATTEMPTS}. Give its own `attempts` and `timeout`.",
        "Capacity. Workers are unlimited, and what was never seen has no chance.",
    ]


def study_text(system: System, seen: Observation, warnings: Sequence[str]) -> str:
    """Return the study. The warnings go at its top, and so must hold no private text."""
    names = service_names(system)
    entry, *others = system.services
    writer = _Writer(system, names)
    head = [
        f"Learned from {counted(seen.jobs, 'job')}. Work times include the network, and their "
        f"p{UNSEEN_PERCENTILE} is assumed to be {UNSEEN_FACTOR} times the slowest sample.",
        *warnings,
        "To fill in, since the data cannot show it:",
    ]
    comments = [wrapped(paragraph, "# ", later_indent="# ") for paragraph in head]
    comments += [wrapped(item, "# - ", later_indent="#   ") for item in things_to_fill_in(system)]
    defaults = [
        _Line(f"jobs: {_jobs_to_run(seen)}"),
        _rate(seen),
        *writer.service("receiver", entry),
    ]
    if others:
        services = [line for each in others for line in writer.service(names[each.operation], each)]
        defaults += _under("services:", services)
    layers = [
        _Line("- {name: caller, attempts: 1}", "assumed"),
        *writer.named_layers(system.layers[None, entry.operation]),
    ]
    lines = [
        _Line(f"name: {names[entry.operation]}"),
        _Line("tick: 10us"),
        _Line("seeds: 4"),
        *_under("defaults:", defaults),
        *_under("policies:", _item([_Line("name: learned"), *_under("layers:", layers)])),
        _Line(f"sweep: {{caller.attempts: [1, {ASSUMED_ATTEMPTS}]}}", "assumed"),
    ]
    if system.only_reads:
        lines.append(_Line("tolerate: {read: [duplicate, missed]}"))
    return "".join(f"{comment}\n" for comment in comments) + "".join(map(_laid_out, lines))


def _jobs_to_run(seen: Observation) -> int:
    """Return a power of ten that keeps a run to a few million sends."""
    sends_per_job = sum(seen.sends.values()) / seen.jobs
    return next((jobs for jobs in (100_000, 10_000) if jobs * sends_per_job < 2e6), 1000)


def _rate(seen: Observation) -> _Line:
    if seen.jobs_per_second is None:
        return _Line("rate: 1/s", "assumed")
    rate, comment = seen.jobs_per_second, f"measured from {counted(seen.jobs, 'job')}"
    if seen.sampled_share and seen.sampled_share < 1:
        rate /= seen.sampled_share
        comment += f", which their sampler says are {percent(seen.sampled_share)} of all"
    three_figures = float(f"{min(max(rate, 0.001), 10**5):.3g}")
    return _Line(f"rate: {three_figures:g}/s", comment)


def _laid_out(line: _Line) -> str:
    """Put a comment beside its line, or above it if there is no room."""
    whole = f"{line.text}  # {line.comment}" if line.comment else line.text
    if len(whole) <= SCREEN_COLUMNS:
        return f"{whole}\n"
    indent = " " * (len(line.text) - len(line.text.lstrip()))
    above = wrapped(line.comment, f"{indent}# ", later_indent=f"{indent}# ").splitlines()
    text = line.text
    if len(text) > SCREEN_COLUMNS:  # Only a list in brackets is this long.
        start, _, end = text[:SCREEN_COLUMNS].rpartition(", ")
        text = f"{start},\n{indent}    {end}{text[SCREEN_COLUMNS:]}"
    return "\n".join([*above, text, ""])


def _under(heading: str, lines: Sequence[_Line], comment: str = "") -> list[_Line]:
    """Indent lines below a heading."""
    return [_Line(heading, comment), *(_Line(f"  {text}", note) for text, note in lines)]


def _item(lines: Sequence[_Line]) -> list[_Line]:
    """Make lines one item of a list."""
    return _under(f"- {lines[0].text}", lines[1:], lines[0].comment)


def _flow(value: object) -> str:
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=10**6).strip()


def _chance(key: str, share: Share, remark: str = "") -> Iterator[_Line]:
    """Yield a fault's line. One that was never seen is left unstated, since it may still happen."""
    if share.times:
        comment = f"measured: {share.times:,} of {share.of:,}{remark}"
        yield _Line(f"{key}: {percent(share.times / share.of)}", comment)


class _Writer:
    """Writes services and layers under their names in the study."""

    def __init__(self, system: System, names: dict[Operation, str]) -> None:
        self._system, self._names = system, names

    def service(self, key: str, service: FittedService) -> list[_Line]:
        """Return a service, under this key."""
        operation = service.operation
        comment = f"a read, since it is a {operation.verb}" if operation.is_read else ""
        return _under(f"{key}:", self._handler(service), comment)

    def _handler(self, service: FittedService) -> list[_Line]:
        name, (own_work, *stages) = self._names[service.operation], service.stages
        lines = list(_chance("unavailable", service.refused, " were refused before any work"))
        if service.fails_as_unavailable:
            lines.append(_Line("error_answer: unavailable", "measured for at least one failure"))
        effect = _Line(f"effect: {name}", "assumed")
        after_effect = "; assumed to follow the effect"
        has_effect = not service.operation.is_read
        if has_effect and not stages:
            errors = _chance("error_after_effect", own_work.errors, after_effect)
            return [_work("processing", service), effect, *errors, *lines]
        steps = [[_work("work", service)]]
        if has_effect:
            steps.append([effect])
        elif service is self._system.services[0] and self._system.only_reads:
            steps.append([_Line("effect: read", "nothing writes, so the study counts this read")])
        steps[-1] += _chance("error", own_work.errors, after_effect if has_effect else "")
        for stage in stages:
            steps.append([*self._stage(service.operation, stage), *_chance("error", stage.errors)])
        return [*lines, *_under("steps:", [line for step in steps for line in _item(step)])]

    def _stage(self, caller: Operation, stage: Stage) -> list[_Line]:
        calls = [self._call(caller, call) for call in stage.calls for _ in range(call.at_once)]
        lines = calls[0]
        if len(calls) > 1:
            items = [line for call in calls for line in _item(call)]
            lines = _under("parallel:", items, "measured: these usually overlap")
        rounds = stage.calls[0].rounds
        if rounds == 1:
            return lines
        usual = max(call.calls_per_run for call in stage.calls)
        comment = f"measured: a usual run makes {usual:,} such calls, not counting retries"
        repeat = _Line(f"repeat: {min(rounds, MAX_REPEATS)}", comment)
        return [repeat, *_under("steps:", _item(lines))]

    def _call(self, caller: Operation, call: FittedCall) -> list[_Line]:
        comment = f"measured in {call.made.times:,} of {counted(call.made.of, 'successful run')}"
        if call.made.times < call.made.of:
            comment += "; assumed in all"
        action = "outbox" if call.is_async else "call"
        lines = [_Line(f"{action}: {self._names[call.callee]}", comment)]
        if call.is_optional and not call.is_async:
            survived = f"measured: after {call.survived.times:,} of {call.survived.of:,} failures"
            lines.append(_Line("on_failure: continue", survived))
        layers = self._system.layers[caller, call.callee]
        if len(layers) > 1:
            return lines + _under("via:", _under("layers:", self.named_layers(layers)))
        keys = list(_layer(layers[0]))
        if len(keys) == 1:
            return [*lines, _Line(f"via: {{{keys[0].text}}}", keys[0].comment)]
        return lines + _under("via:", keys)

    def named_layers(self, layers: Sequence[FittedLayer]) -> list[_Line]:
        """Return layers as the items of a list."""
        lines, taken = [], list(self._names.values())
        for layer in layers[: MAX_LAYERS - 1]:
            taken.append(_unused_name(plain_name(layer.sender) or "client", taken, "layer"))
            lines += _item([_Line(f"name: {taken[-1]}"), *_layer(layer)])
        return lines


def _work(key: str, service: FittedService) -> _Line:
    times = (
        f"p{at:g}: {rough_duration(seconds).replace(',', '')}"
        for at, seconds in service.work.items()
    )
    cut_off, samples = service.cut_off
    comment = f"measured from {counted(samples, 'run')}"
    if cut_off:
        comment += (
            f", of which {cut_off:,} timed out with no true duration, and are assumed to take "
            f"{UNSEEN_FACTOR} times as long"
        )
    return _Line(f"{key}: {{{', '.join(times)}}}", comment)


def _layer(layer: FittedLayer) -> Iterator[_Line]:
    calls = counted(layer.calls_by_attempts.total(), "call")
    basis = {
        "measured": f"measured from {calls}",
        "at least": f"assumed: the most seen in {calls} is {max(layer.calls_by_attempts)}",
        "unseen": f"assumed: no retry shows in {calls}",
    }[layer.attempts_basis]
    remark = "" if layer.timeout else "; no timeout is assumed"
    yield _Line(f"attempts: {layer.attempts}", basis + remark)
    if layer.timeout:
        source = "estimated" if layer.is_timeout_implied else "measured"
        comment = f"{source} from {counted(layer.timeouts_seen, 'attempt')} that timed out"
        yield _Line(f"timeout: {layer.timeout}", comment)
    for key, waits in layer.waits.items():
        retries = counted(layer.retries, "retry", "retries")
        yield _Line(f"{key}: {_flow(waits)}", f"measured from {retries}")
    if layer.retry_on:
        comment = "measured: other failures were not retried"
        yield _Line(f"retry_on: {_flow(layer.retry_on)}", comment)
    if layer.stops_when_abandoned:
        yield _Line("when_abandoned: stops", "measured: it gave up when its caller did")
