"""What both probes end with: an exit code, and JUnit XML."""

from collections.abc import Iterable, Mapping
from xml.etree import ElementTree

from receipt_gap_workflow.errors import inert

SCOPE = "A probe can find a fault, and can never prove its absence."
_KINDS = {"violated": "failure", "inconclusive": "error", "skipped": "skipped"}


def exit_code(verdicts: Iterable[str]) -> int:
    seen = set(verdicts) - {"skipped"}
    return 1 if "violated" in seen else 0 if seen == {"holds"} else 3


def junit(cases: Mapping[str, tuple[str, str, str]]) -> bytes:
    """Each case has its verdict, a message and the details."""
    kinds = [_KINDS.get(verdict) for verdict, _, _ in cases.values()]
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {name: str(kinds.count(kind)) for name, kind in counts.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", totals, name="probe", tests=str(len(cases)))
    for name, (verdict, message, details) in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname="probe", name=name)
        if kind := _KINDS.get(verdict):
            ElementTree.SubElement(case, kind, message=inert(message)).text = details
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
