"""The probe's advice fits the effect and the transport, and the lab confirms that it works."""

import json

import pytest

from receipt_gap.lab.designs import NAMED, changed
from receipt_gap.lab.search import search, situation_of
from receipt_gap_commands.probe import advice
from receipt_gap_commands.probe.advice import EffectKind, changes_for
from receipt_gap_commands.probe.checks.catalog import CHECKS
from shops import Shop, only

THREATS = {"retry": [], "near-keys": [], "hangup": ["overlap", "crash", "error"]}
# What each check can find wrong with a design.
FAULTS = [{}, {"stores": 2}, {"scope": "global"}, {"check_fingerprint": "no"}, {"expires": "yes"}]

CLAIM = {"reserve": "yes", "admission": "atomic", "stores": 1, "busy": "refuse"}
LEASE = CLAIM | {"transaction": "none"}
FOR_CHECK = advice._CHANGE_FOR_CHECK
# The lab's switches that each piece of advice stands for.
SWITCHES = {
    advice._STORE: {"stores": 1},
    advice._TRANSACTION: CLAIM
    | {"transaction": "record-and-effect", "recovery": "none", "fencing": "no"}
    | {"busy": "wait", "on_error": "keep"},
    advice._FORWARDED_KEY: LEASE
    | {"provider_key": "lasting", "recovery": "takeover", "on_error": "release"},
    advice._RECONCILE: LEASE | {"recovery": "reconcile", "on_error": "keep"},
    FOR_CHECK["overlap"]: CLAIM | {"on_error": "keep"},
    FOR_CHECK["changed"]: {"identity": "key", "check_fingerprint": "yes", "stores": 1},
    FOR_CHECK["other"]: {"scope": "principal", "stores": 1},
    FOR_CHECK["expiry"]: {"expires": "no", "stores": 1},
    FOR_CHECK["new-key"]: {"identity": "operation", "stores": 1},
}


def switches_of(change):
    """Return the switches of a change, which may start with a condition. Fail if it has none."""
    [switches] = [switches for words, switches in SWITCHES.items() if change.endswith(words)]
    return switches


@pytest.mark.parametrize("check", CHECKS)
def test_each_change_leaves_no_violation_in_any_named_design(check):
    situation = situation_of(THREATS.get(check, [check]))
    situation = situation._replace(overlap=check in ("overlap", "hangup"))
    designs = {changed(design, fault) for design in NAMED.values() for fault in FAULTS}
    assert any(search(design, situation).violations for design in designs)
    mended = {
        changed(design, switches_of(change))
        for effect in EffectKind
        for change in changes_for(check, effect)
        for design in designs
    }
    for design in mended:
        assert not design.unmet_need() and not search(design, situation).violations, design


def fixes_of(done, check):
    return json.loads(done.out)["checks"][check]["fixes"]


def test_an_effect_of_unknown_kind_gets_two_choices_and_what_they_depend_on(probe):
    local, remote = fixes_of(probe(Shop("releases"), only("error"), "--json"), "error")
    assert local.startswith("if the effect is a write to your own database")
    assert remote.startswith("if it is a call") and "answer 409" in remote
    assert "provider" not in local + remote


def test_an_effect_that_is_counted_in_sql_gets_the_transaction_alone(probe, tmp_path):
    shop, psql = Shop("releases"), tmp_path / "psql"
    psql.write_text('#!/bin/sh\ncat "$1" 2>/dev/null || echo 0')
    psql.chmod(0o755)

    def service(request):
        answer = shop(request)
        for operation, count in shop.effects.items():
            (tmp_path / operation).write_text(str(count))
        return answer

    counter = '{command: [./psql, "{operation}"]}'
    text = only("error").replace('{url: "URL/count?{operation}"}', counter)
    [fix] = fixes_of(probe(service, text, "--json"), "error")
    assert fix.startswith("insert the key under a unique index")


def test_a_worker_is_not_told_to_answer_with_a_status(probe):
    done = probe(Shop("unchecked", lag=0.15), only("changed"), "--json")
    assert fixes_of(done, "changed")[0].endswith("reject the job")


def test_the_report_fits_a_terminal_and_names_no_designs(probe):
    done = probe(Shop("keeps"), only("error"))
    assert max(map(len, done.out.splitlines())) <= 100 and "like:" not in done.out
    assert "`patience` must exceed any lease" in done.out
