"""lab check --study: every handler of a study, under the keys that reach it."""

from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from receipt_gap.lab.handlers import HANDLER_HARMS
from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.search import THREATS, Situation, Verdict, search_all, situations_of, worst_of
from receipt_gap.lab.systems import Finding, System
from receipt_gap.service.worst.assessment import assess
from receipt_gap.service.worst.graphs import Faults
from receipt_gap_commands.finding import find_study
from receipt_gap_commands.main import option_name
from receipt_gap_commands.options import chosen
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present.causes import hidden_key_notes
from receipt_gap_workflow.reading.document import normalised
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study.settings import ServiceCase, with_services
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, json_text, listed, numbered, table

_OPTIONS_OF_ONE_DESIGN = ("design", "set", "file", "requests", "faults", "max_states", "save")
_USUAL_THREATS = ("overlap", "crash", "error", "slow")
# Any undo may fail, so `left_standing` would fail every design that has one, and pass it without.
_DECIDING_HARMS = [harm for harm in HANDLER_HARMS if harm != "left_standing"]
USUAL_FAULTS = Faults(absent_may_happen=True, against=frozenset(_USUAL_THREATS))


class _Question(NamedTuple):
    """The cases of a study to judge, and the threats to judge them against."""

    study: Study
    cases: list[ServiceCase]
    threats: list[str]
    faults: Faults

    @property
    def scope(self) -> str:
        """The threats, in words."""
        by_the_clock = ", and expiry wherever a retry can outlive its key"
        return listed(self.threats) + (by_the_clock if self.faults.absent_may_happen else "")

    @property
    def other_requests(self) -> list[Situation]:
        """The searches for another payload or caller, which concern a design whatever its steps."""
        threats = [threat for threat in self.threats if threat in ("changed", "other")]
        return situations_of(threats) if threats else []


def _read_question(options: Namespace) -> _Question:
    """Read `--study`, `--setting` and `--against`."""
    for key in _OPTIONS_OF_ONE_DESIGN:
        if getattr(options, key):
            given = "a design" if key == "design" else option_name(key)
            raise InputError(f"--study has its own designs and requests; leave out {given}")
    study = find_study(options.study, options.setting)
    settings = study.select(normalised(options.setting)) if options.setting else study.settings
    refusal = "--study: a study with no `tick` has no handlers; give a design instead"
    cases = [with_services(case, refusal) for setting in settings for case in setting.cases]
    if not options.against:
        return _Question(study, cases, list(_USUAL_THREATS), USUAL_FAULTS)
    threats = chosen(options.against, "--against", THREATS, "threat")
    return _Question(study, cases, list(threats), Faults(against=frozenset(threats)))


def _wrong_replays(system: System, situations: list[Situation]) -> dict[str, list[str]]:
    """Return a counterexample for each service that can hand a request another's answer."""
    counterexamples = {}
    for name, handler in system.handlers.items():
        if not (handler.design and situations):
            continue
        if steps := search_all(handler.design, situations).violations.get("wrong_replay"):
            counterexamples[name] = list(map(str, steps))
    return counterexamples


class _CheckedCase:
    """The verdict on one policy in one setting."""

    def __init__(self, case: ServiceCase, question: _Question) -> None:
        setting, stack = case
        self._setting, self._policy = setting.label, stack.name
        assessment = assess(setting.world, stack, question.faults, _DECIDING_HARMS)
        self._assessment, self._needs = assessment, sorted(assessment.keys_to_state())
        self._wrong_replays = _wrong_replays(assessment.versions[0].system, question.other_requests)
        self.verdict: Verdict = "violated" if self._wrong_replays else assessment.verdict()

    def as_json(self) -> Json:
        doubtful = self._assessment.needs
        return {
            "setting": self._setting,
            "policy": self._policy,
            "verdict": self.verdict,
            "effects": [
                {
                    "effect": finding.effect,
                    "path": finding.path,
                    "key": lab_wording.key_words(finding),
                    "violations": lab_wording.counterexample_words([finding]),
                    "inconclusive": [h for h in HANDLER_HARMS if (finding.effect, h) in doubtful],
                }
                for finding in self._assessment.findings
            ],
            "wrong_replays": self._wrong_replays,
            "needs": self._needs,
            "loses_jobs": self._assessment.loses_jobs,
        }

    def _cell(self, finding: Finding, harm: CheckedHarm) -> str:
        if harm not in finding.judged_harms:
            return ""
        if harm in finding.counterexamples:
            return "VIOLATED" if harm in _DECIDING_HARMS else "possible"
        return "inconclusive" if (finding.effect, harm) in self._assessment.needs else "holds"

    def lines(self) -> Iterator[str]:
        yield f"{self._setting}, {self._policy}: {self.verdict.replace('violated', 'VIOLATED')}"
        if self._needs:
            yield f"To settle what is inconclusive, give {lab_wording.needs_words(self._needs)}."
        rows, traces = [], {}
        judged = {harm for finding in self._assessment.findings for harm in finding.judged_harms}
        harms = [harm for harm in HANDLER_HARMS if harm in judged]
        for finding in self._assessment.findings:
            row = [finding.effect, " > ".join(finding.path), lab_wording.key_words(finding)]
            rows.append(row + [self._cell(finding, harm) for harm in harms])
            for harm, trace in finding.counterexamples.items():
                traces[f"{harm} of {finding.effect}"] = trace
        headings = ["effect", "at", "key", *harms]
        yield table(headings, rows, text_columns=len(headings))
        yield from lab_wording.lost_job_lines(self._assessment.loses_jobs)
        yield from lab_wording.left_standing_lines(
            sorted(self._assessment.effects_with("left_standing"))
        )
        for title, trace in traces.items():
            yield from (f"\n{title}:", *numbered(lab_wording.trace_words(trace)))
        for service, steps in self._wrong_replays.items():
            yield from (f"\nwrong_replay at {service}:", *numbered(steps))


def check(options: Namespace) -> Verdict:
    """Print the verdict on every case of a study, and return the worst."""
    question = _read_question(options)
    cases = [_CheckedCase(case, question) for case in question.cases]
    verdict = worst_of(case.verdict for case in cases)
    if options.json:
        each = [case.as_json() for case in cases]
        print(json_text({"verdict": verdict, "against": question.threats, "cases": each}), end="")
        return verdict
    for case in cases:
        print(*case.lines(), "", sep="\n")
    remarks = [*notes.tolerated(question.study), *hidden_key_notes(question.study)]
    print(*remarks, f"Searched against {question.scope}.", sep="\n")
    print("Any message may be lost. That shows what can happen, not odds.")
    return verdict
