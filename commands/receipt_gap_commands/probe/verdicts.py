"""The kinds of result that the probes give, and their form for CI: an exit code and JUnit XML."""

from collections.abc import Iterable, Sequence
from enum import Enum, StrEnum, auto
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from receipt_gap_workflow import text
from receipt_gap_workflow.errors import inert

DISCLAIMER = "A probe can find a fault, and can never prove its absence."

CheckName = Literal[
    "retry",
    "overlap",
    "hangup",
    "error",
    "crash",
    "changed",
    "other",
    "near-keys",
    "expiry",
    "new-key",
]


class Verdict(StrEnum):
    """How a check ended. It is inconclusive if it could not have shown a fault."""

    HOLDS = auto()
    VIOLATED = auto()
    INCONCLUSIVE = auto()
    SKIPPED = auto()


class Violation(StrEnum):
    """A harm that a probe saw, as docs/probe-reference.md defines it. Reports use this order."""

    DUPLICATE = auto()
    WRONG_REPLAY = auto()
    STUCK = auto()
    NO_REPLAY = auto()
    LOST_WORK = auto()
    ENDLESS = auto()  # Only a client can have this one.


class Diagnosis(Enum):
    """A cause of a violation that a check can identify, and that no design in the lab has."""

    RECORDS_LOST_ON_RESTART = auto()
    RACE_AT_COMPLETION = auto()
    RECORD_OVERWRITTEN = auto()
    KEY_TRUNCATED = auto()


def exit_code(verdicts: Iterable[Verdict]) -> int:
    """Return 1 for any violation, 0 if some checks ran and all of them hold, and otherwise 3."""
    of_checks_run = set(verdicts) - {Verdict.SKIPPED}
    if Verdict.VIOLATED in of_checks_run:
        return 1
    return 0 if of_checks_run == {Verdict.HOLDS} else 3


def verdict_text(verdict: Verdict, reason: str) -> str:
    """Return a verdict with its reason, if it has one, for a cell of a table."""
    return f"{verdict}: {reason}" if reason else str(verdict)


def wrapped(paragraph: str, indent: str = "") -> str:
    """Wrap a paragraph to the screen, and keep a long word, such as a URL, whole."""
    return text.wrapped(paragraph, indent, break_long_words=False)


class JUnitCase(NamedTuple):
    """One check, as a test case."""

    name: str
    verdict: Verdict
    message: str
    details: str = ""


_JUNIT_TAGS = {
    Verdict.VIOLATED: "failure",
    Verdict.INCONCLUSIVE: "error",
    Verdict.SKIPPED: "skipped",
}


def junit_xml(cases: Sequence[JUnitCase]) -> bytes:
    """Return a test suite in which a violation is a failure, and an inconclusive check an error."""
    verdicts = [case.verdict for case in cases]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        failures=str(verdicts.count(Verdict.VIOLATED)),
        errors=str(verdicts.count(Verdict.INCONCLUSIVE)),
        skipped=str(verdicts.count(Verdict.SKIPPED)),
        name="probe",
        tests=str(len(cases)),
    )
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname="probe", name=case.name)
        if tag := _JUNIT_TAGS.get(case.verdict):
            ElementTree.SubElement(element, tag, message=inert(case.message)).text = case.details
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
