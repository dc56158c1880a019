"""What a good result rests on, in words. The checker says which assumptions those are."""

from collections import defaultdict
from collections.abc import Iterator

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.worst.variants import Assumption, AssumptionKind
from receipt_gap_workflow.study.analyses import assumptions_behind
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import listed
from receipt_gap_workflow.units import time_text

# What a real system must provide, by the switch of its design that asks for it.
_DESIGN_NEEDS = {
    "transaction": "writes its effect, such as the charge, in the same transaction as the key, "
    "which a call to another system cannot be",
    "provider_key": "has a provider that ignores a repeated key for good",
    "identity": "gets the same ID for an operation every time",
    "recovery": "can look up whether an effect has happened",
    "fencing": "has effects that are refused once their worker has lost its claim",
}
# These clauses are said once, with all the services that they are about.
_NO_FAULT = {
    "request_loss": "no request to {} is lost",
    "ack_loss": "no answer from {} is lost",
    "unavailable": "no request is refused by {}",
    "error_before_effect": "no handler of {} throws",
    "error_after_effect": "no handler of {} throws",
    "crash": "no worker of {} dies",
    "crash_before_effect": "no worker of {} dies",
    "connection_breaks": "no connection to {} breaks",
}
_NEVER = {
    AssumptionKind.NO_REDELIVERY: "nothing but the stated layers repeats a request to {}",
    AssumptionKind.WORK_TIME: "no work of {} takes longer than stated",
}


def premises(case: Case, study: Study) -> list[str]:
    """List the clauses that complete "This case assumes that", with those on designs first."""
    clauses, services_by_clause = list[str](), defaultdict[str, list[str]](list)
    for assumption in assumptions_behind(case, study.require):
        kind, service, name = assumption
        if clause := _NO_FAULT[name] if kind is AssumptionKind.NO_FAULT else _NEVER.get(kind):
            services_by_clause[clause].append(_who(service))
        else:
            clauses += _of_keys(assumption, case, study)
    for clause, services in services_by_clause.items():
        clauses.append(clause.format(listed(list(dict.fromkeys(services)), "or")))
    return clauses


def _who(service: str) -> str:
    return "the receiver" if service == FIRST_SERVICE else service


def _of_keys(assumption: Assumption, case: Case, study: Study) -> Iterator[str]:
    kind, service, switch = assumption
    who = _who(service)
    if kind is AssumptionKind.DESIGN:
        yield f"{who} {_DESIGN_NEEDS[switch]}"
    elif kind is AssumptionKind.ONE_STEP:
        yield f"{who} records a key and acts in one step, which nothing can come between"
    elif kind is AssumptionKind.KEY:
        yield f"each retry reaches {who} with the key that the study gives it"
    else:
        retentions = {each.name: each.retention for each in case.setting.services}
        ticks = retentions.get(service, case.setting.world.retention)
        yield f"{who} keeps each key for {time_text(ticks, study.tick) if ticks else 'ever'}"
