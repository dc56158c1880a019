"""The checker's results for the user: exit codes, designs, threats, counterexamples and fixes."""

from collections.abc import Iterable, Iterator

from receipt_gap.lab.handlers import Happening
from receipt_gap.lab.machine import CLEARED, DECISIONS, CheckedHarm, Machine
from receipt_gap.lab.repairs import Cost, NewViolations, Repair
from receipt_gap.lab.scenario import Moment, Playback
from receipt_gap.lab.search import Threat, Verdict, Witness
from receipt_gap.lab.systems import Consequence, Finding, Trace
from receipt_gap_workflow.text import listed

EXIT_CODES: dict[Verdict, int] = {"holds": 0, "violated": 1, "inconclusive": 3}
LOOKS_LIKE = {
    "cache": "Middleware that stores the response once the handler has returned.",
    "ledger": "A lasting row for each business operation, written before the work.",
    "lease": "A row for each operation, which is taken over if it stays unfinished too long.",
    "reconcile": "A lease that looks for the effect before it takes over.",
    "fenced": "A lease that looks for the effect, and stops a worker that has lost its claim.",
    "seen-set": "A consumer that sets the message's ID if absent, and else skips it.",
    "redis-lock": "A lock with an expiry (SET NX), deleted when the handler throws.",
    "check-then-insert": "SELECT the key, and INSERT it if absent, with no unique index.",
    "stored-errors": "A key table that keeps and replays the first result, errors too.",
    "unique-row": "A unique key in the same transaction as the effect.",
    "unique-row-outside-call": "A unique key in a transaction, around a call to another system.",
    "forwarded-key": "A lock, with the key passed on to a provider that ignores repeats.",
}
THREAT_MEANINGS: dict[Threat, str] = {
    "overlap": "a retry arrives while the first still runs",
    "crash": "a worker dies",
    "error": "the handler throws",
    "slow": "a worker outlasts its lease",
    "expiry": "a retry arrives after the record has gone",
    "new-key": "the operation comes again under a new key",
    "changed": "the key comes again with another payload",
    "other": "another caller uses the same key",
}
_WHAT_TO_BUILD = {
    "identity": {
        "key": "file each record under the caller's key",
        "operation": "file each record under the business operation's own ID",
    },
    "scope": {
        "principal": "keep each caller's records apart",
        "global": "share one set of records among all callers",
    },
    "reserve": {
        "yes": "claim the record atomically before the effect",
        "no": "write no claim, only the finished record",
    },
    "check_fingerprint": {
        "yes": "refuse a key that comes again with another payload",
        "no": "stop comparing payloads",
    },
    "expires": {"yes": "let finished records expire", "no": "keep finished records for good"},
    "recovery": {
        "none": "do not let a retry take over an unfinished claim",
        "takeover": "give each claim a lease, and let a retry take over a lapsed one",
        "reconcile": "when a claim's lease lapses, look for its effect before taking over",
    },
    "fencing": {
        "yes": "let only the claim's present owner cause the effect",
        "no": "drop the fencing check",
    },
    "admission": {
        "atomic": "check and claim in one atomic step, as a unique index does",
        "read-then-write": "check and claim in two steps",
    },
    "on_error": {
        "keep": "leave the claim in place when the handler throws",
        "release": "on an error, delete the claim only if this request still owns it",
        "release-any": "delete any unfinished claim on an error or a refusal",
        "store": "store an error as the result, and replay it",
    },
    "transaction": {
        "none": "commit the claim by itself, before the effect",
        "record": "write the claim in a transaction that a failure rolls back",
        "record-and-effect": "commit the record and the effect in one transaction",
    },
    "busy": {
        "refuse": "answer 'in progress' while the first request runs",
        "wait": "hold a repeat until the first request has ended",
        "acknowledge": "acknowledge a repeat while the first request runs",
    },
    "provider_key": {
        "none": "send the provider no key",
        "lasting": "pass the key on to the provider, which must keep it for good",
        "expiring": "pass the key on to the provider, even if it keeps it for a time",
    },
}
_NEEDS = {
    "key": "the `key` (--key) that your code keeps around {of}, which sends none itself",
    "queue_wait": "the longest `queue_wait` (--queue-wait) in {of}'s queue",
    "connect_timeout": "{of}'s `connect_timeout` (--connect-timeout)",
    "attempts": "{of}'s `attempts` (--attempts), since its preset's number is only a guess",
    "backoff": "{of}'s `backoff` (--backoff), since its preset's waits are only a guess",
    "delivers_twice": "{of}'s `delivers_twice` (--delivers-twice) as `no` or with a `chance` and "
    "an `after`, since a second call may come at any time",
    "queue": "{of} a `max_wait`, or a limit on a FIFO `queue`, since a retry may wait any time",
    "deadline": "{of}'s `deadline` (--deadline), which the config's missing listener decides",
    "processing": "{of}'s `design` and `processing` (--design, --processing), or a `deadline`, "
    "since a failure can come at any time while nothing ends an attempt",
    "max": "a `max` for the file of {of}, since a request can be slower than every sample",
}
_NEW_HARMS: dict[CheckedHarm, str] = {
    "stuck": " A claim stays, and nothing in this design can release it.",
    "lost_work": " A caller has been told that the work is done, and it never will be.",
}
_VERBS = {"effect": "causes", "call": "calls", "outbox": "saves a call of"}
# In these, {name} is the effect or the called service, and {does} is a verb with that name.
_HAPPENINGS: dict[Happening | Consequence, str] = {
    "admitted": "{at} is admitted",
    "takes-over": "{at} takes over the lapsed claim",
    "releases": "{at} is held, deletes the claim that it met, and is admitted",
    "replayed": "{at} is handed the stored answer",
    "acknowledged": "{at} meets a claim, and is told that the work is done",
    "blocked": "{at} is blocked by the claim",
    "reconciled": "{at} finds the work done, and is told so",
    "acted": "{at} {does}",
    "uncommitted": "{at} {does}, in a transaction that is still open",
    "skipped": "{at} finds {name} done, and skips it",
    "call-succeeds": "{at} hears success from {name}",
    "call-fails": "{at} throws, since its call of {name} fails or times out",
    "ignores-failure": "{at} goes on, though its call of {name} fails",
    "succeeds-undone": "{at} is told by {name} that the call succeeded, though it was undone",
    "undoes": "{at} undoes its call of {name}",
    "undo-fails": "{at} tries to undo its call of {name}, and that fails or comes too early",
    "late-undo": "at {name}, an undo that was given up lands late",
    "completed": "{at} commits",
    "checkpointed": "{at} notes its place",
    "fenced": "{at} has lost its claim, and stops",
    "answered": "{at} answers success",
    "lose": "{at} dies",
    "fail": "{at} throws",
    "lapsed": "at {service}, the claim lapses",
    "expired": "at {service}, the key expires",
    "reset": "at {service}, all keys are forgotten",
    "long-lease": "at {service}, the remaining retries are all blocked before the lease runs out",
    "new-key": "a repeat at {service} has a new key, so it {does} again",
    "no-key": "a repeat at {service} has no key, so it {does} again",
    "no-record": "a repeat at {service} is not recognised, so it {does} again",
    "retries-call": "{service} retries its call of {name}",
    "outbox-gives-up": "the outbox of {service} gives up on {name}, after success was answered",
    "outbox-always-fails": "{service} answers success, and no attempt of its outbox to {name} is "
    "sure to get through, even in the best case that the stated chances and times allow",
    "outbox-hangs": "{service} answers success, and its outbox to {name} waits for ever on a lost "
    "request, since it or a call further on has no timeout",
    "outbox-is-blocked": "{service} answers success, and every retry of its outbox to {name} "
    "fails on a stored error or on a claim that nothing releases",
    "key-is-used": "at {service}, an earlier job of the same entity completes the shared key",
    "key-swallows": "at {service}, a new job is taken for a repeat, and is told that it is done",
    "unordered": "a job is slow or is retried, and nothing holds back its entity's next job",
    "given-up": "a job ends while {service} still has a request of it that was given up",
    "caller-dies": "a job ends when {service} dies, while its call of {name} goes on",
    "outbox-lags": "a job ends while the outbox of {service} is yet to reach {name}",
    "newer-writes": "at {service}, the newer job writes {name}",
    "overwrites": "at {service}, the older job writes {name} over it",
}


def trace_words(trace: Trace) -> list[str]:
    """Return a line for each step of a counterexample in a study."""
    return [
        _HAPPENINGS[happening].format(
            service=service,
            at=f"at {service}, request {request}",
            name=act.name,
            does=f"{_VERBS[act.kind]} {act.name}",
        )
        for service, happening, act, request in trace
    ]


def counterexample_words(findings: Iterable[Finding]) -> dict[CheckedHarm, list[str]]:
    """Return the lines of one counterexample for each harm in the findings."""
    traces: dict[CheckedHarm, Trace] = {}
    for finding in findings:
        traces |= finding.counterexamples
    return {harm: trace_words(trace) for harm, trace in traces.items()}


def key_words(finding: Finding) -> str:
    """Say which key reaches an effect."""
    if finding.key != "forwarded":
        return finding.key
    return f"forwarded by {finding.path[-2]}" + ("" if finding.has_key else ", which has none")


def needs_words(keys: Iterable[str]) -> str:
    """Say what the user must state, given keys such as `sidekiq.queue_wait`."""
    parts = (key.rpartition(".") for key in keys)
    return "; and ".join(_NEEDS[name].format(of=owner) for owner, _, name in parts)


def lost_job_lines(layer_names: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each layer that loses a job when its worker dies."""
    for name in layer_names:
        yield f"Also, a job can be lost: {name} may not deliver it again if its worker dies."


def left_standing_lines(effects: list[str]) -> Iterator[str]:
    """Yield what to do about effects that can stand although their job has failed."""
    if effects:
        yield f"Also, a job that fails can leave {listed(effects)} standing."
        yield "No design rules that out: any undo may fail, and a worker that dies undoes nothing."
        yield "To bound it, run with limits on `partial_per_million` and `unconfirmed_per_million`."


def never_seen_words(witnesses: Iterable[Witness]) -> list[str]:
    """Say what never happened in a search, so that its pass means less than it seems to."""
    words = {
        "effect": "no effect ever happens",
        "meeting": "no request ever comes to another's record or operation",
    }
    return sorted(words.get(name, f"the fault `{name}` never applies") for name in witnesses)


def what_to_build(switch: str, value: str | int) -> str:
    """Say what an engineer builds to give a switch this value."""
    if switch == "stores":
        return "give every node the same store of records"
    return _WHAT_TO_BUILD[switch][str(value)]


def repair_words(repair: Repair) -> list[str]:
    """Say what to build for each change of a repair."""
    return [what_to_build(switch, value) for switch, value in repair.items()]


def cost_words(costs: Iterable[Cost]) -> list[str]:
    """Say what a fix gives up."""
    lines = []
    for cost in costs:
        if isinstance(cost, NewViolations):
            violations = " and ".join(cost.violations)
            lines.append(f"{violations} can now happen when {THREAT_MEANINGS[cost.threat]}")
        else:
            lines.append("work that throws before its effect is never done, though it is retried")
    return lines


def narration(playback: Playback) -> list[str]:
    """Say what happened at each moment of a scenario."""
    machine, lines = playback.machine, []
    for moment in playback.moments:
        is_arrival = moment.result in (*DECISIONS, "cleared")
        words = _arrival_words(machine, moment) if is_arrival else _progress_words(machine, moment)
        who = moment.action.who
        effects = machine.effects_of(moment.after, who)
        if effects > max(machine.effects_of(moment.before, who), 1):
            words += f" {machine.requests[who].operation} has now happened {effects} times."
        lines.append(words + "".join(_NEW_HARMS.get(harm, "") for harm in moment.new_harms))
    return lines


def _arrival_words(machine: Machine, moment: Moment) -> str:
    _, who, store = moment.action
    before, after = moment.before, moment.after
    request, record = machine.requests[who], machine.record_of(before, who, store)
    owner = machine.requests[record.owner].name if record else ""
    if moment.progress_before == CLEARED:
        over = f", over the record that {owner} has written since" if record else ""
        return f"{request.name} writes its claim without looking again{over}."
    place = f" at store {store + 1}" if machine.design.stores > 1 else ""
    wrong = after.wrong_replays > before.wrong_replays
    match moment.result:
        case "cleared":
            what = "reads that it may go on, but writes nothing yet"
        case "admitted" if record and not record.lapsed:
            what = f"is held behind the claim of {owner}, deletes it, looks again and is admitted"
        case "admitted" if record:
            what = f"takes over the lapsed claim of {owner}"
        case "admitted" if machine.design.reserve == "yes":
            what = "is admitted; it claims the record"
        case "admitted":
            what = "is admitted: it finds no record, and reserves none"
        case "replayed" if wrong:
            what = f"is wrongly handed the answer to {owner}, a different request"
        case "replayed" if record and record.lapsed:
            what = f"is handed the answer to {owner}, whose effect is found to have happened"
        case "replayed":
            what = f"is handed the answer to {owner}"
        case "acknowledged" if wrong:
            what = f"is wrongly told that it is done, by the claim of {owner}, a different request"
        case "acknowledged":
            what = f"is told that the work is done, since {owner} has claimed it"
        case "blocked" if machine.record_of(after, who, store) is None:
            what = f"is blocked by the claim of {owner}, which its clean-up then deletes"
        case "blocked" if machine.design.busy == "wait":
            what = f"is held behind the claim of {owner}"
        case "blocked":
            what = f"is blocked by the claim of {owner}"
        case _:
            what = "is refused: its key or record belongs to another payload"
    sender = f"{request.name} ({request.principal}, key {request.key}, {request.operation})"
    return f"{sender} arrives{place} and {what}."


def _progress_words(machine: Machine, moment: Moment) -> str:
    event, who, store = moment.action
    request, record = machine.requests[who], machine.record_of(moment.before, who, store)
    name, owner = request.name, machine.requests[record.owner].name if record else ""
    sends = f"{name} sends {request.amount} {request.asset} to {request.destination}"
    with_effect = machine.design.transaction == "record-and-effect"
    ends = f"{name} dies" if event == "lose" else f"{name} throws an error"
    match moment.result:
        case "acted":
            return f"{sends}."
        case "uncommitted":
            return f"{sends}, in a transaction that is still open."
        case "ignored":
            return f"{sends}, and the provider ignores it as a repeat."
        case "fenced":
            return f"{name} no longer owns the claim, so it ends with no effect."
        case "completed" if with_effect:
            return f"{name} commits its record and its effect together."
        case "completed":
            return f"{name} writes the completed record."
        case "lost":
            return f"{ends} without writing anything."
        case "failed":
            return f"{ends}, and leaves the records as they are."
        case "released":
            return f"{ends}, and its clean-up deletes the claim of {owner}."
        case "stored":
            return f"{ends}, which is stored as the answer."
        case "rolled back" if with_effect:
            return f"{ends}; its claim and any effect are rolled back."
        case "rolled back":
            return f"{ends}; its claim is rolled back, but an outside effect cannot be."
        case "expired":
            return f"The completed record of {owner} is deleted."
        case "lapsed":
            return f"The lease on the claim of {owner} runs out."
        case "forgotten":
            return f"The provider forgets the key of {name}."
    if event == "read":
        return "Nothing happens: this design checks and claims in one step."
    if event in ("expire", "lapse", "forget"):
        return f"Nothing happens: this design has nothing here that can {event}."
    return f"Nothing happens: {name} was turned away."
