"""`receipt-gap schema`: a study file's keys, as a JSON Schema or as the manual's tables."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from receipt_gap import fields
from receipt_gap.fields import Declared, Kind, keys_of
from receipt_gap.lab.designs import NAMED, Design
from receipt_gap.measures import DECLARED
from receipt_gap.service.receivers import Receiver, Service, Step
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.harms import EFFECT_HARMS
from receipt_gap_workflow.reading.values import is_required
from receipt_gap_workflow.study.published.reading import ALIASES
from receipt_gap_workflow.study.service.words import value_text
from receipt_gap_workflow.study.study_file import KEYS
from receipt_gap_workflow.text import Json

_WORD: Json = {"type": "string"}
_SECTIONS: dict[str, Any] = {
    "A setting, or `defaults`": ServiceWorld,
    "A receiver": Receiver,
    "A step": Step,
    "A policy": Stack,
    "A layer": Layer,
    "A design": Design,
}


def schema(options: Namespace) -> int:
    """Print the JSON Schema, or with --markdown the page docs/keys.md."""
    print("\n".join(reference()) if options.markdown else json.dumps(json_schema(), indent=1))
    return 0


def json_schema() -> Json:
    """Return a JSON Schema of study files, for editors to check and complete them."""
    definitions: Json = {}

    def keys(declared: Mapping[str, Declared]) -> Json:
        described = {
            key: shape(field.kind) | {"description": field.about} for key, field in declared.items()
        }
        return {"type": "object", "properties": described, "additionalProperties": False}

    def part(of: Any) -> Json:
        if of.__name__ not in definitions:
            definitions[of.__name__] = {}  # a step may hold steps
            definitions[of.__name__] = keys(keys_of(of) | (keys_of(Layer) if of is Stack else {}))
        return {"$ref": f"#/$defs/{of.__name__}"}

    def shape(kind: Kind) -> Json:
        """A number may be written as text, such as 1e6 or 20%, and so may a duration."""
        match kind:
            case fields.Count(low, high) | fields.Number(low, high):
                return {"type": ["number", "string"], "minimum": float(low), "maximum": high}
            case fields.Duration():
                return {"type": ["integer", "string"]}
            case fields.Flag(yes, no):
                return {"enum": [yes, no, *([True, False] if yes == "yes" else [])]}
            case fields.Choice(values):
                return {"enum": [*values, *([True, False] if "yes" in values else [])]}
            case fields.Many(fields.Choice(values)):
                one = {"enum": sorted({*values, *(value.replace("_", "-") for value in values)})}
                return {"anyOf": [one, {"type": "array", "items": one}]}
            case fields.Many(each):
                return {"type": "array", "items": {"anyOf": [shape(each), _WORD]}}
            case fields.Part(of):
                return {"anyOf": [part(of), {"enum": list(kind.none)}]} if kind.none else part(of)
            case fields.Custom(fields.Part(of)):
                return {"anyOf": [part(of), _WORD]}
            case fields.Custom(fields.Many(fields.Part(of))) if of is Service:
                return {"type": ["object", "string"], "additionalProperties": part(of)}
            case fields.Custom(fields.Many(fields.Part() | fields.Itself())):
                return {"anyOf": [shape(fields.Many(fields.Part(Step))), _WORD]}
            case fields.Custom():
                return {}
        return {"type": ["string", "number"]}

    setting, top = part(ServiceWorld), keys(KEYS)
    definitions["Design"]["properties"]["like"] = {"enum": list(NAMED)}
    known = definitions["ServiceWorld"]["properties"]
    known |= {alias: known[key] for alias, key in ALIASES.items()}
    definitions["ServiceWorld"]["patternProperties"] = {r"\.": {"description": "a key by its path"}}
    top["properties"]["defaults"] |= setting
    top["properties"]["settings"] |= {
        "additionalProperties": {"anyOf": [setting, {"type": "null"}]}
    }
    harms = fields.Many(fields.Choice(tuple(harm.name for harm in EFFECT_HARMS)))
    top["properties"]["tolerate"] |= {"type": "object", "additionalProperties": shape(harms)}
    top["properties"]["policies"] |= shape(fields.Many(fields.Part(Stack)))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Receipt Gap study",
        **top,
        "required": [key for key, field in KEYS.items() if is_required(field)],
        "$defs": definitions,
    }


def _form_in_words(kind: Kind) -> str:
    match kind:
        case fields.Count(low, high):
            words = f"{low} or more" if high == fields.MAX_COUNT else f"{low} to {high:,}"
        case fields.Number(low, high):
            words = "a chance" if (low, high) == (0, 1) else f"{float(low):g} to {high:,}"
        case fields.Duration():
            words = "a duration"
        case fields.Flag(yes, no):
            words = f"`{yes}`, `{no}`"
        case fields.Choice(values):
            words = ", ".join(f"`{value}`" for value in values)
        case fields.Many(fields.Choice() as each):
            words = f"a list of {_form_in_words(each)}"
        case fields.Many():
            words = "a list"
        case fields.Part(of):
            words = f"`{{{', '.join(keys_of(of))}}}`"
        case fields.Custom(_, written):
            words = written
        case _:
            words = "text"
    return words + (f", or `{kind.none[0]}`" if kind.none else "")


def _if_absent(field: Declared) -> str:
    if field.absent or is_required(field):
        return field.absent or "required"
    if field.default in (None, ()):
        return field.kind.none[0] if field.kind.none else "none"
    return value_text(field.kind, field.default, None)


def _rows(keys: Mapping[str, Declared], prefix: str = "") -> Iterator[str]:
    for key, field in keys.items():
        cells = (f"`{prefix}{key}`", _form_in_words(field.kind), field.about, _if_absent(field))
        yield f"| {' | '.join(cells)} |"
        kind = field.kind.stored if isinstance(field.kind, fields.Custom) else field.kind
        if prefix or not isinstance(kind, fields.Part) or kind.of in _SECTIONS.values():
            continue
        if not keys_of(kind.of).keys() <= {"from", "to", "factor"}:  # A span needs no rows.
            yield from _rows(keys_of(kind.of), f"{key}.")


def reference() -> Iterator[str]:
    """Yield the lines of docs/keys.md."""
    yield "# Keys\n\nEvery key of a [study file](studies.md). `make docs` writes this page from the"
    yield "declarations, and `receipt-gap schema` prints them as a JSON Schema for editors."
    sections = {"The file": KEYS} | {title: keys_of(of) for title, of in _SECTIONS.items()}
    sections["Only under `services`"] = {key.key: key for key in Service.ALSO_TAKES}
    for title, keys in sections.items():
        yield f"\n## {title}\n\n| key | is | meaning | if absent |\n|---|---|---|---|"
        yield from _rows(keys)
    yield "\n## Measures\n\n| measure | counts |\n|---|---|"
    yield from (f"| `{name}` | {field.about} |" for name, field in DECLARED.items())
