"""One case as a study file of its own, which can be changed, read again and saved.

Changes are made to the text of the study and never to the resolved case. So the ordinary reader
judges every candidate, and presets, deployed configs and latency files stay as they were written.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.latency.distributions import names_a_file
from receipt_gap_workflow.latency.exports import TOOLS
from receipt_gap_workflow.reading import document, sweeps
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named, named_fields
from receipt_gap_workflow.reading.values import Context
from receipt_gap_workflow.study.published.reading import ALIASES
from receipt_gap_workflow.study.service import paths, stacks
from receipt_gap_workflow.study.service.reading import swept_policy
from receipt_gap_workflow.study.settings import Case, ServiceCase, with_services
from receipt_gap_workflow.study.study import Study, StudyFile
from receipt_gap_workflow.study.study_file import context_of, read_variant
from receipt_gap_workflow.text import Json, wrapped

_DISTRIBUTION_KEYS = ("processing", "work", "for", "delay", "after")


@dataclass(frozen=True)
class CaseFile:
    """The nodes of one setting's world and one policy, with the rest of their study file."""

    path: Path
    root: Node
    context: Context
    world: Mapping[str, Node]
    policy: Named

    @classmethod
    def of(cls, file: StudyFile, case: ServiceCase) -> Self:
        """Cut a case out of its study, with its setting and its swept values written in."""
        root = document.parse(file.content, file.path)
        top = root.entries()
        policy = _policy(root, case.policy.name)
        case_file = cls(file.path, root, context_of(top["tick"], file.path), {}, policy)
        parts = [top["defaults"]] if "defaults" in top else []
        if "settings" in top:
            parts.append(top["settings"].entries()[case.setting.name])
        for part in parts:
            given = part.entries().items()
            whole = {ALIASES.get(key, key): node for key, node in given if "." not in key}
            case_file = replace(case_file, world=paths.merged(case_file.world, whole))
            for key, node in given:
                if "." in key:
                    case_file = case_file.changed(key, node)
        swept = case.setting.swept
        for axis in sweeps.read_axes(top["sweep"], swept, ALIASES) if swept else ():
            choice = next(choice for choice in axis if choice.shown == swept[choice.key])
            case_file = case_file.changed(choice.key, choice.node)
        require_same_case(case_file.case, case)
        return case_file

    def changed(self, path: str, value: Node) -> Self:
        """Return the case with a new value at a path, which is written as in a sweep."""
        if path not in stacks.POLICY_KEYS and paths.is_of_the_world(self.world, path):
            return replace(self, world=paths.changed(self.world, path, value))
        fields, layers = swept_policy(self.policy, [sweeps.Choice(path, value, "")])
        kept = {key: node for key, node in fields.items() if key not in stacks.LAYER_KEYS}
        if "layers" in fields:
            kept["layers"] = fields["layers"].holding(list(map(_node_of, layers)))
        else:
            kept |= layers[0].fields
        return replace(self, policy=self.policy._replace(fields=kept))

    def service(self, name: str) -> dict[str, Node]:
        """Return the keys that are written for a service. The instant receiver has none."""
        services = self.world if name == FIRST_SERVICE else self.world["services"].entries()
        node = services.get(name)
        return node.entries() if node and not node.is_word("none") else {}

    def node_at(self, path: str) -> Node | None:
        """Return what is written at a path into a service, such as `receiver.steps.stripe`."""
        service, *keys = path.split(".")
        node, parent_key = self.root.holding(self.service(service)), ""
        for key in keys:
            if isinstance(node.value, list):
                named = zip(node.value, sweeps.item_names(parent_key, node.value), strict=True)
                child = next((item for item, names in named if key in names), None)
            else:
                child = sweeps.spelt_out(parent_key, node).get(key)
            if child is None:
                return None
            node, parent_key = child, key
        return node

    def plain_at(self, path: str) -> Any:
        """Return what is written at such a path, as plain data."""
        node = self.node_at(path)
        return node and node.plain()

    def _document(self) -> Node:
        top = self.root.entries()
        entries: dict[str, Node] = {
            **{key: top[key] for key in ("name", "tick", "seeds")},
            "defaults": self.root.holding(dict(self.world)),
            "policies": self.root.holding([_node_of(self.policy)]),
            **{key: top[key] for key in ("require", "tolerate") if key in top},
        }
        return self.root.holding(entries)

    @cached_property
    def study(self) -> Study:
        """The study of this one case. The reader raises an InputError if it is not valid."""
        return read_variant(self._document(), self.path, self.context)

    @property
    def case(self) -> ServiceCase:
        """The case, as the reader resolves it."""
        return with_services(next(self.study.cases))

    def plain(self, name: str, seeds: range, folder: Path | None = None) -> Json:
        """Return the study as plain data. With `folder`, it names its data files from there."""
        study = self._document().plain()
        if folder:
            for key in ("defaults", "policies"):
                study[key] = _moved(study[key], key, self.path.parent, folder)
        first_and_count = {"first": str(seeds.start), "count": str(len(seeds))}
        return {**study, "name": name, "seeds": first_and_count}


def require_same_case(read_again: Case, case: Case) -> None:
    """Fail unless a case that was written out and read again is the very same."""
    if (read_again.setting.world, read_again.policy) != (case.setting.world, case.policy):
        raise Failure("the case is not the same once it is written out; did a data file change?")


def _policy(root: Node, name: str) -> Named:
    # A study that lists no policies has the frozen four.
    items = root.entries().get("policies", root.holding_plain([name])).items()
    policies = (Named(*named_fields(item, stacks.POLICY_KEYS), item) for item in items)
    return next(policy for policy in policies if policy.name == name)


def _node_of(named: Named) -> Node:
    is_implied = "preset" in named.fields and named.fields["preset"].is_word(named.name)
    name = {} if is_implied else {"name": named.at.holding(named.name)}
    return named.at.holding(name | named.fields)


def _moved(value: Any, key: str, old_folder: Path, new_folder: Path) -> Any:
    """Return plain data in which each relative path to a file starts from the new folder."""

    def from_new_folder(text: str) -> str:
        if Path(text).is_absolute() or text.startswith("~"):
            return text
        file = old_folder / text.strip()
        return os.path.relpath(file.parent.resolve() / file.name, new_folder.resolve())

    if isinstance(value, list):
        return [_moved(item, key, old_folder, new_folder) for item in value]
    if isinstance(value, str):
        is_latencies = key in _DISTRIBUTION_KEYS and value and names_a_file(Node(value, ""))
        is_a_file = is_latencies or key in ("config", "csv", "file", *TOOLS)
        return from_new_folder(value) if is_a_file else value
    return {name: _moved(item, name, old_folder, new_folder) for name, item in value.items()}


class _PlainDumper(yaml.SafeDumper):
    """Writes 3 and `yes` without quotes, since the study's reader takes every scalar as text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _as_yaml(value: Any, flow: bool | None) -> str:
    return yaml.dump(
        value, None, _PlainDumper, default_flow_style=flow, sort_keys=False, allow_unicode=True
    )


def flow_text(value: Any) -> str:
    """Write plain data as YAML on one line."""
    return " ".join(_as_yaml(value, flow=True).split())


def study_text(study: Json, path: Path, comments: list[str]) -> str:
    """Write a study in the format that its file's name implies. JSON has no comments."""
    if path.suffix.lower() == ".json":
        return json.dumps(study, indent=2, ensure_ascii=False) + "\n"
    lines = (line for comment in comments for line in wrapped(comment).splitlines())
    return "".join(f"# {line}\n" for line in lines) + _as_yaml(study, flow=None)
