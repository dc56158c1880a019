"""What a reader has learned from a config: a layer's keys, and all that they leave out."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from receipt_gap_workflow.configs.messages import Message, canonical, names
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.text import listed
from receipt_gap_workflow.units import decimal_text


@dataclass(frozen=True)
class ConfigLayer:
    """A config as a layer. A results folder stores this, so that an audit needs no file."""

    where: str
    keys: dict[str, Any]  # as a study file would write them
    defaults: list[str]
    notes: list[str]
    retries_broken: bool
    retries_other_answers: bool = False
    removes_key: bool = False
    unstated: list[str] = field(default_factory=list)  # keys whose values the file cannot show


class Fields(NamedTuple):
    """What is known about each field of one type of message. Names are separated by white space.

    A field that is not listed is unknown, and stops the read as an unmodelled one does.
    """

    read: str = ""  # the reader looks at these itself
    harmless: str = ""  # nothing within these bears on sends, times or the key
    limits: str = ""  # these can only refuse a request or a retry
    unmodelled: Mapping[str, str] = {}  # what each could do that the model has no rule for


class Unmodelled(NamedTuple):
    """A setting that could add a send, lengthen a call or remove the key."""

    name: str  # what `ignore` calls it
    origin: str
    danger: str  # completes a sentence that starts with the name
    alias: str = ""  # another name that `ignore` accepts


def duration(seconds: Fraction | int) -> str:
    """Write a duration as a study file would. In these configs, 0 turns a time limit off."""
    return f"{decimal_text(Fraction(seconds))}s" if seconds else "none"


@dataclass
class Reading:
    """Collects a layer's keys and the settings that they leave out, while a reader works."""

    where: str = ""
    keys: dict[str, Any] = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    unmodelled: list[Unmodelled] = field(default_factory=list)
    removed_keys: list[Unmodelled] = field(default_factory=list)  # headers that hold a key
    unstated: list[str] = field(default_factory=list)
    retries_broken: bool = True
    retries_other_answers: bool = False

    def count(self, message: Message, name: str, default: int) -> int:
        """Read a count, and record the default if it is taken."""
        if name not in message:
            self.defaults.append(f"{name} {default:,}")
        return message.count(name, default)

    def seconds(self, message: Message, name: str, default: Fraction | int) -> Fraction:
        """Read a duration, and record the default if it is taken."""
        if name in message:
            return message.seconds(name)
        self.defaults.append(f"{name} {duration(default)}")
        return Fraction(default)

    def cannot_model(self, name: str, at: Node, danger: str, alias: str = "") -> None:
        self.unmodelled.append(Unmodelled(name, at.origin, danger, alias))

    def retry_other_answer(self, answer: str) -> None:
        """Record a retried answer that the model has no word for."""
        self.retries_other_answers = True
        self.notes.append(
            f"The model has no word for {answer}, so it is taken for an error that can follow "
            "the effect."
        )

    def account_for(self, message: Message, known: Fields) -> None:
        """Record each field of a message that is neither read nor harmless."""
        passed = names(f"{known.read} {known.harmless} @type")
        limits = names(known.limits)
        dangers = {canonical(name): danger for name, danger in known.unmodelled.items()}
        for name, node in message.fields():
            if canonical(name) in passed or node.value == []:
                continue
            if canonical(name) in limits:
                self.limits.append(name)
            elif canonical(name) in dangers:
                self.cannot_model(name, node, dangers[canonical(name)])
            else:
                valid = f"{known.read} {known.limits} {known.harmless}".split()
                hint = suggest(name, valid, most=0).rpartition("?")[0]
                self.cannot_model(name, node, "is unknown here" + (hint and f" ({hint}?)"))

    def behaves_as(self, other: "Reading") -> bool:
        """Return whether both give the model the same layer."""
        return self._behaviour() == other._behaviour()

    def _behaviour(self) -> tuple[object, ...]:
        return self.keys, self.retries_broken, self.retries_other_answers, bool(self.removed_keys)

    def absorb(self, other: "Reading") -> None:
        """Take on all that another path for the same request leaves out."""
        self.defaults += other.defaults
        self.notes += other.notes
        self.limits += other.limits
        self.unmodelled += other.unmodelled
        self.removed_keys += other.removed_keys
        self.unstated += other.unstated

    def finish(self, file_name: str, ignored: Sequence[str]) -> ConfigLayer:
        """Return the layer, or refuse all the unmodelled settings that are not in `ignored`."""
        accepted_names = set(map(canonical, ignored))

        def is_accepted(setting: Unmodelled) -> bool:
            return not accepted_names.isdisjoint(map(canonical, (setting.name, setting.alias)))

        if refused := [setting for setting in self.unmodelled if not is_accepted(setting)]:
            raise InputError(_refusal(refused))
        notes = list(self.notes)
        if self.limits:
            notes.append(
                "These can only refuse a request or a retry, and are taken never to do so: "
                f"{listed(_distinct(self.limits))}."
            )
        for setting in (*self.unmodelled, *self.removed_keys):
            if is_accepted(setting):
                notes.append(
                    f"{setting.name} {setting.danger}, but is ignored as you asked: it is taken "
                    "to add no send, to take no time and to leave the key alone."
                )
            else:
                notes.append(
                    f"{setting.name} {setting.danger}, so no key gets past this layer. If your "
                    "key is elsewhere, name that header in `ignore`."
                )
        return ConfigLayer(
            where=", ".join(filter(None, (file_name, self.where))),
            keys=self.keys,
            defaults=_distinct(self.defaults),
            notes=_distinct(notes),
            retries_broken=self.retries_broken,
            retries_other_answers=self.retries_other_answers,
            removes_key=not all(map(is_accepted, self.removed_keys)),
            unstated=_distinct(self.unstated),
        )


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _refusal(settings: Sequence[Unmodelled]) -> str:
    lines = _distinct(f"  {each.origin}: {each.name} {each.danger}" for each in settings)
    setting_names = _distinct(each.name for each in settings)
    options = " ".join(f"--ignore {shlex.quote(name)}" for name in setting_names)
    return "\n".join(
        [
            "the config has settings that could add a send, lengthen a call or remove the key, "
            "and the model has no rule for them:",
            *lines,
            "If you know that they do none of that, accept them with "
            f"`ignore: [{', '.join(setting_names)}]` on the layer, or `window {options}`. "
            "Otherwise write the layer's keys in a study yourself.",
        ]
    )


def agreed(readings: Iterable[Reading]) -> Reading | None:
    """Combine the readings of all the paths that a request may take. Return None if they differ."""
    first, places = None, []
    for reading in readings:
        places.append(reading.where)
        if first is None:
            first = reading
        elif reading.behaves_as(first):
            first.absorb(reading)
        else:
            return None
    if first and (others := len(set(places)) - 1):
        first.where += f" and {others:,} more with the same settings"
    return first
