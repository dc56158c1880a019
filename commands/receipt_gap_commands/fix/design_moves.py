"""The changes to keys, designs and handlers that a search may try."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

from receipt_gap.lab.designs import NAMED, Design, changed
from receipt_gap.service.receivers import FIRST_SERVICE, Service, every_step
from receipt_gap_commands.fix.changes import (
    LAST_RESORT,
    Change,
    Dial,
    Move,
    Space,
    Symptom,
    service_change,
)
from receipt_gap_commands.fix.retry_moves import time_dial
from receipt_gap_commands.fix.sites import CallSite, Sites, round_time_text
from receipt_gap_workflow.lab_wording import what_to_build
from receipt_gap_workflow.study.service.words import nearest_design
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import rough_duration

_ANY_HARM = frozenset([Symptom.REPEATS, Symptom.FAILURES, Symptom.POSSIBLE])
_REPEATS = frozenset([Symptom.REPEATS, Symptom.POSSIBLE])

_LEASED = {"reserve": "yes", "transaction": "none", "recovery": "takeover"}
_RECONCILED = {**_LEASED, "recovery": "reconcile", "fencing": "yes"}
# The sets of switches that are tried on a service's design, besides replacing it with `unique-row`.
_SWITCH_SETS: tuple[dict[str, Any], ...] = (
    {"on_error": "release"},
    {"busy": "wait"},
    {"stores": 1},
    {"identity": "operation"},
    {"fencing": "yes"},
    {"on_error": "release", "busy": "wait"},
    {**_LEASED, "on_error": "release", "busy": "wait"},
    {**_RECONCILED, "on_error": "keep", "busy": "refuse"},
    {**_RECONCILED, "on_error": "keep", "busy": "wait"},
    {**_LEASED, "on_error": "release", "busy": "wait", "provider_key": "lasting"},
)
# What a switch needs that a study cannot show, and the effort that this adds.
_NEEDS = {
    ("transaction", "record-and-effect"): ("in {}, keys and effects must share one database", 0.2),
    ("recovery", "reconcile"): ("{} must be able to look up whether an effect has happened", 1),
    ("provider_key", "lasting"): ("the provider behind {} must take a key, and keep it", 1.5),
    ("identity", "operation"): ("each request to {} must carry the ID of its operation", 0.6),
}
_NEEDS_OF_A_CALLER = {
    ("transaction", "record-and-effect"): (
        "in {}, the transaction stays open during any call",
        0.2,
    ),
    ("recovery", "reconcile"): ("every service that {} calls must offer such a look-up", 3),
}
_LEASE = "let a claim in {} lapse after VALUE"
_LONG_TRANSACTION = 10  # seconds
_RELAY_BACKOFF = {"base": "1s", "cap": "60s", "jitter": "equal"}
_RELAY_ATTEMPTS = "20"  # where it cannot be left to go on until it succeeds
_RETENTIONS = (3600, 86400, 3 * 86400, 7 * 86400, 30 * 86400)  # seconds


def design_space(sites: Sites) -> Space:
    """Return the moves on keys, designs and steps, with the dials of leases and retentions."""
    keyed_calls = [call for call in sites.calls if call.kind != "undo"]
    keys = [_key_changes(call) for call in keyed_calls]
    designs = {name: list(_design_changes(sites, each)) for name, each in sites.services.items()}

    def keys_into(name: str) -> list[Change]:
        """Return the changes that bring one key for each job all the way to a service."""
        return [
            options[0]
            for call, options in zip(keyed_calls, keys, strict=True)
            if call.stack.key not in ("per-operation", "forwarded")
            and name in sites.reached_from(call.callee.name)
        ]

    # The usual cure comes first, so that a large system is mended even if the budget ends early.
    unique_rows = [
        options[0][0]
        for name, options in designs.items()
        if options and sites.services[name].design != NAMED["unique-row"]
    ]
    every_key = [change for name in sites.services for change in keys_into(name)]
    moves = [Move(tuple(dict.fromkeys([*every_key, *unique_rows])), _ANY_HARM, FIRST_SERVICE)]
    for call, options in zip(keyed_calls, keys, strict=True):
        moves += [Move((change,), _ANY_HARM, call.callee.name) for change in options]
    for name, service in sites.services.items():
        moves.append(Move(tuple(keys_into(name)), _ANY_HARM, name))
        for design in designs[name]:
            moves.append(Move(design, _ANY_HARM, name))
            moves.append(Move((*keys_into(name), *design), _ANY_HARM, name))
        for change in _step_list_changes(service):
            moves.append(Move((change,), _ANY_HARM, name))
            moves += [Move((change, *design), _ANY_HARM, name) for design in designs[name][:1]]
        if service.lease and not service.renew:
            renewal = _renewal(sites, name, service.lease * sites.tick)
            moves.append(Move((renewal,), _REPEATS, name))
    for call in keyed_calls:
        for outbox in _outboxes(sites, call):
            moves.append(Move((outbox,), _ANY_HARM, call.callee.name))
            # An outbox's row is saved once only if its own service recognises a repeat.
            saved_once = [c for c in unique_rows if c.service == call.owner] + keys_into(call.owner)
            keys_too = keys_into(call.callee.name) if call.callee.design else []
            moves.append(Move((outbox, *saved_once, *keys_too), _ANY_HARM, call.callee.name))
    moves += _moves_against_stale_writes(sites)
    dials = [dial for service in sites.services.values() for dial in _dials(sites, service)]
    return Space(moves, dials)


def _key_changes(call: CallSite) -> list[Change]:
    """Return the other keys that a call could send, with the usual one first."""
    words = {
        "forwarded": "forward the request's key to {}, so that a repeat carries the same key",
        "per-operation": "send {} one key for the whole operation, such as the order's ID",
        "per-call": "send {} a new key in each run of the handler, as an undo spends the old one",
    }
    keys = ["forwarded", "per-operation"] if call.at else ["per-operation"]
    if call.at and call.at.step.undo:
        keys.append("per-call")
    # The innermost layer that states a key decides which one is sent.
    stating = [site for site in call.layers if "key" in site.written]
    site = stating[-1] if stating else next(s for s in call.layers if s.layer.name != "wrapper")
    return [
        Change(f"{site.path}.key", key, words[key], call.callee.name, call.owner, is_code=True)
        for key in keys
        if key != call.stack.key
    ]


def _design_changes(sites: Sites, service: Service) -> Iterator[tuple[Change, ...]]:
    """Yield each other design, with a lease if it needs one. The first is `unique-row`."""
    if not sites.case_file.service(service.name) and service.name == FIRST_SERVICE:
        return  # the instant receiver has no design to change
    start = service.design or Design()
    # A service with no design is only given one that can recover from a crash.
    sets = (switches for switches in _SWITCH_SETS if service.design or "recovery" in switches)
    others = [NAMED["unique-row"], *(changed(start, switches) for switches in sets)]
    seconds = sites.round_up(max(2 * sites.slowest_request(service.name), Fraction(10)))
    time = round_time_text(seconds)
    lease = service_change(service.name, "lease", time, _LEASE.replace("VALUE", time), effort=0.1)
    for design in dict.fromkeys(others):
        if design.unmet_need() or (service.steps and design.provider_key != "none"):
            continue  # the reader would refuse it
        if design != service.design:
            change = _design_change(sites, service, design)
            yield (change, lease) if design.recovery != "none" and not service.lease else (change,)


def _design_change(sites: Sites, service: Service, design: Design) -> Change:
    before = (service.design or NAMED["cache"]).switches()
    switches = {key: value for key, value in design.switches().items() if value != before[key]}
    built = (what_to_build(key, value) for key, value in switches.items() if key != "expires")
    words = "; ".join(built)
    if design == NAMED["unique-row"]:
        words = "commit a unique key and the effects in one transaction, on which a repeat waits"
    needs = [_NEEDS[switch] for switch in switches.items() if switch in _NEEDS]
    if any(step.call for step in service.calls):
        needs += [_NEEDS_OF_A_CALLER[key] for key in switches.items() if key in _NEEDS_OF_A_CALLER]
    usual_time = sites.request_time(service.name, 0.5)
    if switches.get("transaction", "none") != "none" and usual_time > _LONG_TRANSACTION:
        length = rough_duration(float(usual_time))
        needs.append((f"in {{}}, each transaction would last about {length}", 6))
    name, differences = nearest_design(design)
    by_key = bool(differences) and "design" in sites.case_file.service(service.name)
    value = switches if by_key else {"like": name, **differences}
    return service_change(
        service.name,
        "design",
        value={key: str(each) for key, each in value.items()} if differences else name,
        words=f"in {{}}, {words}",
        effort=1 + min(len(switches), 3) / 10 + sum(effort for _, effort in needs),
        caveats=tuple(caveat for caveat, _ in needs),
        is_code=True,
        by_key=by_key,
        also_changes=tuple(f"{service.name}.design.{switch}" for switch in switches),
    )


def _renewal(sites: Sites, name: str, lease: Fraction) -> Change:
    every = round_time_text(max(sites.round_times(0, lease / 3)[:-1], default=sites.tick))
    words = "have a running request in {} renew its lease every " + every
    return service_change(name, "renew", every, words, is_code=True)


def _dials(sites: Sites, service: Service) -> Iterator[Dial]:
    name = service.name
    if service.lease:
        slowest = sites.slowest_request(name)
        # A lease that a healthy request can outlast is never advised, unless it is renewed.
        shortest = max(2 * slowest, Fraction(5))
        if service.renew:
            shortest = 3 * service.renew * sites.tick
        times = sites.round_times(shortest, max(2 * slowest, Fraction(30)))
        template, now = service_change(name, "lease", "", _LEASE), service.lease * sites.tick
        yield time_dial(template, now, times, frozenset([Symptom.FAILURES]), _REPEATS, name)
    if service.retention and not sites.has_named_window(name):
        now = service.retention * sites.tick
        times = [Fraction(seconds) for seconds in _RETENTIONS if seconds > now]
        template = service_change(name, "retention", "", "keep keys in {} for VALUE")
        if name == FIRST_SERVICE:  # whose retention a study gives outside `receiver`
            template = replace(template, path="retention", also_changes=(template.path,))
        yield time_dial(template, now, times, frozenset(), _REPEATS, name)


def _step_list_changes(service: Service) -> Iterator[Change]:
    """Yield the rewritings of a whole handler: checkpoints, and a commit that comes last."""
    path, steps = f"{service.name}.steps", list(every_step(service.steps))
    rewriting = partial(service_change, service.name, "steps", effort=2, is_code=True)
    effects_and_calls = [step for step in steps if step.effect or step.call]
    is_long = len(effects_and_calls) > 1 or any(step.repeat for step in steps)
    if is_long and not any(step.checkpoint for step in steps):
        words = "in {}, save a checkpoint after each effect and call, and resume from it"
        yield rewriting(_with_checkpoints, words, also_changes=(f"{path}.checkpoint",))
    commit = next((n for n, step in enumerate(service.steps) if step.commit), len(steps))
    if any(step.call for step in service.steps[commit:]):
        yield rewriting(
            _with_outbox_before_commit,
            "in {}, turn each call after the commit into an outbox that retries, saved before it",
            caveats=("{} answers before those calls are made",),
            also_changes=(f"{path}.outbox",),
        )


def _with_checkpoints(steps: list[Any]) -> list[Any]:
    rewritten, is_committed = [], False
    for step in steps:
        is_committed = is_committed or "commit" in step
        if "steps" in step and not is_committed:
            step = {**step, "steps": _with_checkpoints(step["steps"])}
        rewritten.append(step)
        if not is_committed and any(key in step for key in ("effect", "call", "parallel")):
            rewritten.append("checkpoint")
    return rewritten


def _with_outbox_before_commit(steps: list[Any]) -> list[Any]:
    commit = next(n for n, step in enumerate(steps) if "commit" in step)
    outboxes = [_as_outbox(step, _RELAY_ATTEMPTS) for step in steps[commit:] if "call" in step]
    return [*steps[:commit], *outboxes, *(step for step in steps[commit:] if "call" not in step)]


def _outboxes(sites: Sites, call: CallSite) -> Iterator[Change]:
    """Yield the changes that turn a call into an outbox whose relay retries."""
    at, callee = call.at, call.callee
    if not at or not at.step.call or at.step.undo or ".parallel." in at.path:
        return
    reached = (sites.services[name] for name in sites.reached_from(callee.name))
    attempts = "unlimited" if all(map(_ends_every_failure, reached)) else _RELAY_ATTEMPTS
    outbox = Change(
        path=at.path,
        value=partial(_as_outbox, attempts=attempts),
        words="reach {} through an outbox, whose relay retries with backoff",
        subject=callee.name,
        service=at.service.name,
        # A handler that throws when the call fails seems to need its result.
        effort=2 if at.step.on_failure == "continue" else 6,
        caveats=("the caller is answered before {} is called, and never hears its result",),
        is_code=True,
        also_changes=tuple(f"{at.path}.{key}" for key in ("outbox", "via.attempts", "via.backoff")),
    )
    if callee.design:
        yield outbox
        return
    repeats = "the relay makes {} repeat its effect whenever an answer is lost"
    yield replace(outbox, effort=outbox.effort * 2, caveats=(*outbox.caveats, repeats))
    loses = "a request to {} that times out or fails is never sent again, so its work may be lost"
    timeout = sites.round_up(max(2 * sites.slowest_request(callee.name), Fraction(5)))
    yield replace(
        outbox,
        value=partial(_as_outbox_of_refusals, timeout=round_time_text(timeout)),
        words="reach {} through an outbox whose relay, and client, retry only a refusal",
        effort=outbox.effort + LAST_RESORT / 2,
        caveats=(*outbox.caveats, loses),
        retries_less=True,
        also_changes=(*outbox.also_changes, f"{at.path}.via.retry_on", f"{at.path}.via.timeout"),
    )


def _ends_every_failure(service: Service) -> bool:
    """Whether no stored error or dead claim can make a relay go on for ever."""
    design = service.design
    if not design or design.transaction != "none":
        return True
    return design.on_error != "store" and (design.reserve == "no" or design.recovery != "none")


def _as_outbox(step: Json, attempts: str) -> Json:
    """Rewrite a call as an outbox. A preset or a stack of layers is kept, inside the relay."""
    via = step.get("via", {})
    retries = {"attempts": attempts, "backoff": _RELAY_BACKOFF}
    if isinstance(via, str):
        via = {"preset": via}
    if via.keys() & {"name", "preset", "layers", "waits"}:
        via = {**via, "wrapper": retries}
    else:
        kept = {key: value for key, value in via.items() if key != "retry_on"}
        via = {**kept, **retries, "timeout": via.get("timeout", "30s")}
    faults: Json = {key: step[key] for key in ("error", "crash") if key in step}
    return {"outbox": step["call"], "via": via, **faults}


def _as_outbox_of_refusals(step: Json, timeout: str) -> Json:
    via = {"timeout": timeout, "key": "none"}
    outbox = _as_outbox({**step, "via": via}, _RELAY_ATTEMPTS)
    return {**outbox, "via": {**outbox["via"], "retry_on": ["refused", "throttled"]}}


def _moves_against_stale_writes(sites: Sites) -> list[Move]:
    checks = [
        Change(
            f"{site.path}.overwrites",
            "if-newer",
            "write {} only if the update is newer than the stored version",
            str(site.step.effect),
            site.service.name,
            caveats=("each update of {} must carry a version",),
            is_code=True,
        )
        for site in sites.steps
        if site.step.overwrites == "yes"
    ]
    moves = [Move((check,), _REPEATS, check.service) for check in checks]
    policy = sites.calls[0]
    if checks and not policy.stack.is_ordered:
        ordering = Change(
            f"{policy.layers[0].path}.ordered",
            "yes",
            "have {} run one job of an entity at a time, as a partition or a FIFO group does",
            policy.layers[0].title,
            effort=1.5,
            caveats=("in {}, a slow job holds up the later jobs of its entity",),
            is_code=True,
        )
        moves.append(Move((ordering,), _REPEATS, FIRST_SERVICE))
    return moves
