"""Reading a config, given as text or as data, the way a study does."""

import json

import pytest

from helpers import SMALL, study, write
from receipt_gap_workflow.errors import InputError


def study_of(preset, config, more="", name="config.yaml"):
    write(config if isinstance(config, str | bytes) else json.dumps(config), name)
    return (
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 5, rate: 1/min, receiver: {{processing: 1500ms}}}}\n"
        f"policies: [{{preset: {preset}, config: {name}, {more}}}]"
    )


def layer(*given, **named):
    return study(study_of(*given, **named)).settings[0].policies[0].layers[0]


def assumptions(*given, **named):
    return " ".join(study(study_of(*given, **named)).assumptions.values())


def refusal(*given, **named):
    with pytest.raises(InputError) as raised:
        layer(*given, **named)
    return str(raised.value)
