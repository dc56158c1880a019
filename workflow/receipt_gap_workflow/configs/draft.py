"""The layer that a reader builds from a config: its keys, and all that they leave out."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, NamedTuple

from receipt_gap_workflow.configs.messages import Message, canonical, names
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.text import listed
from receipt_gap_workflow.units import decimal_text

# A header can turn on Envoy's retries, and a header usually carries the idempotency key. The config
# does not say which header that is, so its name has to tell.
# The prefix of Envoy's headers is `x-envoy`, unless the bootstrap's `header_prefix` changes it.
_CONTROLS_RETRIES = re.compile(
    r".*-(retry-on|retry-grpc-on|max-retries|retriable-.*|hedge-on-.*|(upstream|expected)-rq-.*)"
    r"|grpc-timeout"
)
_IS_A_KEY = re.compile(r".*(idempot|dedup).*")
_MAY_BE_A_KEY = re.compile(r".*((request|message|operation|correlation|transaction).?id|nonce).*")
_IS_NOT_A_KEY = re.compile(
    r"(x-envoy|x-forwarded|x-b3|x-datadog|accept|content|proxy|sec|cache|if)(-.*)?"
    r"|authorization|baggage|connection|cookie|forwarded|host|origin|referer|server|te|via"
    r"|traceparent|tracestate|upgrade|user-agent|x-api-key|x-powered-by|x-real-ip"
)


@dataclass
class ConfigLayer:
    """A config as a layer. A results folder stores this, so that an audit needs no file."""

    where: str = ""
    keys: dict[str, Any] = field(default_factory=dict)  # as a study file would write them
    defaults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    retries_broken: bool = True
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
class Draft(ConfigLayer):
    """A layer while it is being read, with the settings that its keys leave out."""

    limits: list[str] = field(default_factory=list)
    unmodelled: list[Unmodelled] = field(default_factory=list)
    removed_keys: list[Unmodelled] = field(default_factory=list)  # headers that hold a key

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
        """Record a setting that stops the read, unless `ignore` has its name or its alias."""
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
        dangers = {canonical(name): danger for name, danger in known.unmodelled.items()}
        for name, node in message.fields():
            if canonical(name) in passed or node.value == []:
                continue
            if canonical(name) in names(known.limits):
                self.limits.append(name)
            elif canonical(name) in dangers:
                self.cannot_model(name, node, dangers[canonical(name)])
            else:
                valid = f"{known.read} {known.limits} {known.harmless}".split()
                similar = get_close_matches(name.lower(), valid, n=1)
                hint = f" (did you mean {similar[0]!r}?)" if similar else ""
                self.cannot_model(name, node, f"is unknown here{hint}")

    def account_for_added_header(self, name: str, at: Node) -> None:
        """Record a header that is added to the request, or overwritten."""
        lower = name.lower()
        if _CONTROLS_RETRIES.fullmatch(lower):
            self.cannot_model(name, at, "is a header that changes Envoy's retries or timeouts")
        elif _IS_A_KEY.fullmatch(lower) or _MAY_BE_A_KEY.fullmatch(lower):
            self.cannot_model(name, at, "is set on the request, and may replace the key")
        elif not _IS_NOT_A_KEY.fullmatch(lower):
            self.notes.append(f"The header {name} is set, and is taken not to hold the key.")

    def account_for_removed_headers(self, message: Message, field_name: str) -> None:
        """Record the headers that this field of the message removes from the request."""
        for name, at in zip(message.texts(field_name), message.items(field_name), strict=True):
            if _IS_A_KEY.fullmatch(name.lower()):
                self.removed_keys.append(Unmodelled(name, at.origin, "is removed from the request"))
            elif not _IS_NOT_A_KEY.fullmatch(name.lower()):
                self.cannot_model(name, at, "is removed from the request, and may hold the key")

    def behaviour(self) -> tuple[object, ...]:
        """Return all that the model is told, for comparing two drafts."""
        return self.keys, self.retries_broken, self.retries_other_answers, bool(self.removed_keys)

    def absorb(self, other: "Draft") -> None:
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


def agreed(drafts: Iterable[Draft]) -> Draft | None:
    """Combine the drafts for all the paths that a request may take. Return None if they differ."""
    first, places = None, []
    for draft in drafts:
        places.append(draft.where)
        if first is None:
            first = draft
        elif draft.behaviour() == first.behaviour():
            first.absorb(draft)
        else:
            return None
    if first and (others := len(set(places)) - 1):
        first.where += f" and {others:,} more with the same settings"
    return first
