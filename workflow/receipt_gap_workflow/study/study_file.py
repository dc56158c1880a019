"""Reading a study file into a Study."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path

from receipt_gap.fields import Custom, Text, key_only, keys_of
from receipt_gap.model import POLICIES, RANGES
from receipt_gap.service.receivers import Receiver
from receipt_gap_workflow import sources
from receipt_gap_workflow.reading import document, sweeps
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_tick
from receipt_gap_workflow.reading.policies import Named, named_fields
from receipt_gap_workflow.reading.values import Context
from receipt_gap_workflow.study import layout, limits, workload
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.published.reading import ALIASES, PublishedReader
from receipt_gap_workflow.study.requirements import read_limits, with_tolerated
from receipt_gap_workflow.study.service.reading import ServiceReader
from receipt_gap_workflow.study.settings import Setting, with_services
from receipt_gap_workflow.study.stored import is_stored, read_stored
from receipt_gap_workflow.study.study import Study, StudyFile

KEYS = {
    key: key_only(key, Custom(Text(), written), about, absent=absent)
    for key, written, about, absent in (
        ("name", "text", "the study's name, and its folder's", "required"),
        (
            "seeds",
            "`{first, count}`, or a count from seed 1",
            "each fixes every random draw",
            "required",
        ),
        ("tick", "a duration", "the clock's step", "the published model"),
        ("defaults", "keys", "parameters for all settings", "with no `tick`, the frozen defaults"),
        ("settings", "names, each with keys", "the parameters that each changes", "one, `default`"),
        ("sweep", "keys, each with a list or `{from, to, step}`", "crossed with each setting", ""),
        ("policies", "a list", "names, or retry stacks", "the frozen four"),
        ("compare", "pairs `[a, b]`", "reported as a minus b", "keyed minus retry, if both run"),
        (
            "require",
            "figures, each with `below` or `above`",
            "[limits](studies.md#requirements)",
            "",
        ),
        (
            "tolerate",
            "effects, each with a list of harms",
            "[harms to accept](studies.md#tolerated-harms), which leave the totals and verdicts",
            "",
        ),
        (
            "trajectories",
            "a list, `{first, count}`, `all` or `none`",
            "seeds whose every event is kept",
            "all, if the study is small",
        ),
        ("expect_sha256", "64 hex digits", "the [digest](outputs.md#hashes) of the outcomes", ""),
    )
}
_SMALL_HISTORY = 3 * 10**7  # values; up to this, trajectories are kept unasked


_Reader = PublishedReader | ServiceReader


def load_file(path: Path) -> StudyFile:
    """Read a study file's bytes, or refuse a file that is missing or too large."""
    return StudyFile(path, document.read_bytes(path, document.MAX_BYTES))


def read_study(file: Path | StudyFile) -> Study:
    """Read a study that is fit to run, or refuse it with the line and the reason."""
    path, content = file if isinstance(file, StudyFile) else load_file(file)
    root = document.parse(content, path)
    study = _interpret(root, path, to_run=True)
    chosen = root.entries().get("trajectories")
    study = replace(study, trajectories=_read_trajectories(chosen, study))
    if problem := limits.study_problem(study):
        root.fail(problem)
    if path.resolve() == sources.FROZEN_STUDY:
        study = replace(study, is_frozen=True, scenarios=document.load(sources.SCENARIOS).plain())
    return study


def read_stacks(path: Path, exactly: bool = False) -> Study:
    """Read a study's settings and policies, however long they would take to run.

    `exactly` allows times that are not whole ticks, for a caller that only does arithmetic.
    """
    return _interpret(document.load(path), path, to_run=False, rounds=not exactly)


def read_variant(root: Node, path: Path, context: Context) -> Study:
    """Read one of many variants of a study. Through `context`, they read each data file once."""
    return _interpret(root, path, to_run=True, context=context)


def _interpret(
    root: Node, path: Path, to_run: bool, rounds: bool = True, context: Context | None = None
) -> Study:
    if "format_version" in root.entries():
        root.fail(f"is a run's record; the study file is beside it, as {layout.STUDY_FILES[0]}")
    top = root.fields(KEYS, required=("name", "seeds"))
    name, seeds = top["name"].name(), _read_seeds(top["seeds"])
    reader: _Reader = PublishedReader()
    if "tick" in top:
        context = context or context_of(top["tick"], path)
        reader = ServiceReader(context, top["tick"] if rounds else None)
    every_policy = root.holding([root.holding(policy) for policy in POLICIES])
    policies = _read_policies(top.get("policies", every_policy), reader)
    written = _read_settings(top, root, reader)
    axes = []
    if "sweep" in top:
        keys = reader.sweepable([setting for setting, _ in written], policies)
        axes = sweeps.read_axes(top["sweep"], keys, ALIASES)
    if problem := limits.count_problem(len(written) * prod(map(len, axes)), len(policies), seeds):
        root.fail(problem)

    settings: list[Setting] = []
    for source, changes in written:
        for axis in axes:
            _refuse_unused(changes, axis[0].key)
        for choices in product(*axes):
            settings.append(reader.read_setting(source, policies, choices))
            _check_setting(settings[-1], source, policies, seeds if to_run else None)
    if tolerate := top.get("tolerate"):
        if "tick" not in top:
            tolerate.fail("needs named effects, and so real time; add `tick: 1ms` to the study")
        timed = [with_services(setting.cases[0]).setting for setting in settings]
        settings = [*with_tolerated(tolerate, timed)]
    context = reader.context
    return Study(
        name=name,
        tick=context.stated_tick,
        seeds=seeds,
        settings=tuple(settings),
        compare=_read_pairs(top.get("compare"), [policy.name for policy in policies]),
        require=read_limits(top["require"], settings, len(seeds)) if "require" in top else (),
        expect_sha256=_read_digest(top["expect_sha256"]) if "expect_sha256" in top else None,
        readings=tuple(context.readings.values()),
        configs=context.configs,
        assumptions=context.assumptions,
    )


def context_of(tick: Node, path: Path) -> Context:
    """Start reading. A results folder's copy of a study takes its latencies from study.json."""
    context, record = Context(read_tick(tick), path.parent), path.with_name(layout.STUDY)
    if path.name in layout.STUDY_FILES and is_stored(record):
        earlier = read_stored(record)
        if earlier.tick == context.tick:
            context.stored = {reading.request: reading for reading in earlier.readings}
        context.stored_configs = earlier.configs
    return context


def _refuse_unused(changes: dict[str, Node], key: str) -> None:
    """Refuse a value that a setting gives for a key that is also swept."""
    node = Node(changes, "")
    path = [key] if key in changes else key.split(".")
    for part in path:
        if not isinstance(node.value, dict) or part not in node.value:
            return
        node = node.value[part]
    # An outage has to be given whole, even if one of its ends is then swept.
    if "." not in key or key.split(".")[-1] not in ("from", "to", "factor"):
        node.fail("is also swept, so this value would go unused; remove one")


def _check_setting(
    setting: Setting, written: Named, policies: list[Named], seeds: range | None
) -> None:
    """Refuse a setting that cannot be run. With no `seeds`, it is only to be looked at."""
    problem_of = limits.run_problem if seeds else limits.timeout_problem
    for position, policy in enumerate(policies):
        if problem := problem_of(setting.cases[position]):
            policy.at.fail(f"in setting {setting.label!r}, {problem}")
    if seeds and (problem := limits.seeds_problem(setting, seeds)):
        written.at.fail(f"in setting {setting.label!r}, {problem}")


def _read_seeds(node: Node) -> range:
    last = RANGES["seed"][1]
    if isinstance(node.value, list):
        node.fail("seeds are consecutive; write {first: 1, count: 64}")
    fields = node.fields(("first", "count"), ["count"]) if isinstance(node.value, dict) else {}
    first = fields["first"].count(0, last) if "first" in fields else 1
    count = fields.get("count", node).count(1, last + 1)
    if first + count - 1 > last:
        node.fail(f"the last seed would be past 2^32 - 1 = {last}; lower `first` or `count`")
    return range(first, first + count)


def _refuse_timed(node: Node, allowed: Collection[str], timed_keys: Collection[str]) -> None:
    """Refuse a key that only the service model has, in a study of the published model."""
    for key, value in node.entries().items():
        if key in timed_keys and key not in allowed:
            value.fail("needs real time; add `tick: 1ms` to the study")


def _read_parameters(node: Node, reader: _Reader) -> dict[str, Node]:
    known = reader.parameters
    _refuse_timed(node, known, ServiceReader.parameters)
    for key, value in node.entries().items():
        if key in ServiceReader.policy_keys and key not in known:
            value.fail("belongs to a policy; move it under `policies`, or sweep it")
        if "receiver" in known and key in keys_of(Receiver):
            value.fail("belongs to the receiver; move it under `receiver`")
    paths = [key for key in node.entries() if "." in key and "receiver" in known]
    return node.fields([*known, *paths], aliases=ALIASES)


def _read_settings(
    top: dict[str, Node], root: Node, reader: _Reader
) -> list[tuple[Named, dict[str, Node]]]:
    """Return each setting with the defaults filled in, and the parameters that it changes."""
    defaults = _read_parameters(top["defaults"], reader) if "defaults" in top else {}
    defaults = reader.merged({}, defaults)
    if "settings" not in top:
        return [(Named("default", defaults, top.get("defaults", root)), {})]
    if not top["settings"].entries():
        top["settings"].fail("is empty; name one, or remove it")
    settings = []
    for name, node in top["settings"].entries().items():
        changes = _read_parameters(node, reader)
        setting = Named(node.holding(name).name(), reader.merged(defaults, changes), node)
        settings.append((setting, changes))
    return settings


def _read_policies(node: Node, reader: _Reader) -> list[Named]:
    known, written = reader.policy_keys, list[Named]()
    if not node.items():
        node.fail("is empty; list a policy, or remove it")
    for item in node.items():
        if isinstance(item.value, dict):
            _refuse_timed(item, known, ServiceReader.policy_keys)
        name, fields = named_fields(item, known)
        if any(policy.name == name for policy in written):
            item.fail(f"the name {name!r} is repeated; give each policy its own")
        written.append(Named(name, fields, item))
    return written


def _read_pairs(node: Node | None, names: list[str]) -> tuple[tuple[str, str], ...]:
    if node is None:
        return (("keyed", "retry"),) if {"keyed", "retry"} <= set(names) else ()
    pairs: list[tuple[str, str]] = []
    for item in node.items():
        members = item.value if isinstance(item.value, list) else []
        pair = [member.choice(names, "policy") for member in members]
        if len(pair) != 2 or pair[0] == pair[1]:
            item.fail("must be a pair of different policies, as in `compare: [[keyed, retry]]`")
        if (pair[0], pair[1]) in pairs:
            item.fail("is repeated; keep one")
        pairs.append((pair[0], pair[1]))
    if len(pairs) > limits.MAX_POLICIES:
        node.fail(f"has {len(pairs)} pairs, past the limit of {limits.MAX_POLICIES}; list fewer")
    return tuple(pairs)


def _read_digest(node: Node) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", node.text()):
        node.fail("must be 64 hexadecimal digits; copy outcomes_sha256 from verification.json")
    return node.text().lower()


def _read_trajectories(node: Node | None, study: Study) -> tuple[range, ...]:
    """Read the seeds to keep. If none are given, keep all of them in a small study."""
    if node is None:
        whole = replace(study, trajectories=(study.seeds,))
        if not layout.lists_seeds(study) or workload.total_history_values(whole) > _SMALL_HISTORY:
            return ()
        may_outgrow = any(analysis_of(case).may_outgrow_events() for case in study.cases)
        if may_outgrow or limits.study_problem(whole):
            return ()
        return whole.trajectories
    if isinstance(node.value, dict):
        chosen = [_read_seeds(node)]
    elif isinstance(node.value, list):
        seeds = sorted({item.count(*RANGES["seed"]) for item in node.value})
        chosen = [range(seed, seed + 1) for seed in seeds]
    elif node.text() in ("all", "none"):
        chosen = [study.seeds] if node.text() == "all" else []
    else:
        node.fail("must be a list of seeds such as [1, 2], {first: 1, count: 10}, all or none")
    for span in chosen:
        if span[0] not in study.seeds or span[-1] not in study.seeds:
            node.fail(f"must pick from the study's seeds, {study.seeds[0]} to {study.seeds[-1]}")
    return tuple(chosen)
