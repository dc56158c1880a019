"""Reading the published model's settings, and a world from a study file, options or a link."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from receipt_gap import fields
from receipt_gap.fields import keys_of
from receipt_gap.model import CHANCES, HASH_RANGE, POLICIES, RANGES, Delays, Outage, Policy, World
from receipt_gap.presets import KEY_WINDOWS, PRESETS
from receipt_gap.published.clients import Client, as_policy
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.latency.distributions import names_a_file, read_marks
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_ticks
from receipt_gap_workflow.reading.policies import Named, is_exempt
from receipt_gap_workflow.reading.sweeps import Choice, overlay
from receipt_gap_workflow.reading.values import Context, read_field, read_fields
from receipt_gap_workflow.study.measures import ORIGINAL_NAMES
from receipt_gap_workflow.study.settings import PARAMETERS, PublishedSetting

ALIASES = {original: name for name, original in ORIGINAL_NAMES.items()}
_WORDS: dict[str, dict[str, int | None]] = {
    "horizon": {"unlimited": None},
    "budget": {"unlimited": None},
    "retention": {"forever": 0},
    "reset_at": {"never": 0},
    "request_outage": {"none": None},
    "ack_outage": {"none": None},
}
_POLICY_KEYS = ("preset", "attempts", "timeout", "backoff", "wrapper", "key", "late_acks", "cost")


class PublishedReader:
    """Reads one study's settings. Its keys mean what the service model's do, in whole ticks."""

    parameters = {key: keys_of(ServiceWorld)[key] for key in PARAMETERS}  # noqa: RUF012
    policy_keys = {key: (keys_of(Layer) | keys_of(Stack))[key] for key in _POLICY_KEYS}  # noqa: RUF012

    def __init__(self) -> None:
        self.context = Context()
        # A sweep has few different policies, so each is read once, for the values that reach it.
        self._policies: dict[tuple[object, ...], Policy] = {}

    def merged(self, defaults: Mapping[str, Node], changes: Mapping[str, Node]) -> dict[str, Node]:
        """Lay a setting's parameters over the defaults."""
        return {**defaults, **changes}

    def sweepable(self, settings: Sequence[Named], policies: Sequence[Named]) -> list[str]:
        """Return the keys that `sweep` may have."""
        return list(fields.sweepable(self.parameters | self.policy_keys))

    def read_setting(
        self, written: Named, policies: Sequence[Named], choices: Sequence[Choice]
    ) -> PublishedSetting:
        """Read a setting as it is with one value of each swept key."""
        nodes = written.fields
        for key, node, _ in choices:
            if key.partition(".")[0] in self.parameters:
                nodes = overlay(nodes, key.split("."), node)
        return PublishedSetting(
            written.name,
            {choice.key: choice.shown for choice in choices},
            read_world(nodes),
            tuple(self._swept_policy(policy, choices) for policy in policies),
        )

    def _swept_policy(self, policy: Named, choices: Sequence[Choice]) -> Policy:
        reaching = [choice for choice in choices if self._reaches(choice.key, policy)]
        memo_key = (policy.name, *((choice.key, choice.shown) for choice in reaching))
        if memo_key not in self._policies:
            nodes = dict(policy.fields)
            for key, node, _ in reaching:
                nodes = overlay(nodes, key.split("."), node)
            client = self._read_client(nodes)
            self._policies[memo_key] = policy.at.build(as_policy, policy.name, client)
        return self._policies[memo_key]

    def _reaches(self, swept_key: str, policy: Named) -> bool:
        if swept_key == "timeout" and "timeout" not in policy.fields:
            return False  # such a policy takes the world's timeout, which is swept
        key = swept_key.partition(".")[0]
        return key in self.policy_keys and not is_exempt(policy, key)

    def _read_client(self, nodes: dict[str, Node]) -> Client:
        client = _read_preset(nodes.pop("preset")) if "preset" in nodes else Client()
        changes = read_fields(Layer, nodes, self.context, client)
        changes |= read_fields(Stack, nodes, self.context)
        if changes.get("timeout"):
            changes["timeout"] = int(changes["timeout"])
        if wrapper := nodes.get("wrapper"):
            changes["wrapper"] = read_field(self.policy_keys["wrapper"], wrapper, self.context)
        return replace(client, **changes)


def _read_preset(node: Node) -> Client:
    name = node.choice([*PRESETS, *POLICIES], "preset")
    if name in PRESETS:
        node.fail(f"{name} is defined in seconds, but there is no `tick`; add `tick: 1ms`")
    frozen = POLICIES[name]
    return Client(
        attempts=frozen.attempts,
        key="per-operation" if frozen.keyed else "none",
        picks_at_random=frozen.picks_at_random,
        cost=frozen.cost,
    )


def read_world(nodes: Mapping[str, Node]) -> World:
    """Read a world. A parameter that is not given has the frozen study's default."""
    return World(**{name: _read_parameter(name, node) for name, node in nodes.items()})


def _read_parameter(name: str, node: Node) -> Any:
    if node.is_word(*_WORDS.get(name, ())):
        return _WORDS[name][node.text()]
    if name in CHANCES:
        return float(node.number(*RANGES[name]))
    if name in ("seed", "jobs", "budget"):
        return node.count(*RANGES[name])
    if name == "delay" and names_a_file(node):
        node.fail("measured delays are times, so the study needs a tick; add `tick: 1ms`")
    if name == "delay" and not isinstance(node.value, str):
        return _read_bands(node)
    if name == "retention" and node.is_word(*KEY_WINDOWS):
        node.fail(f"{node.text()}'s window is a time, but there is no `tick`; add `tick: 1ms`")
    if name.endswith("outage"):
        span = node.fields(("from", "to"), required=("from", "to"))
        outage = Outage(read_ticks(span["from"], None), read_ticks(span["to"], None))
        if outage.end < outage.start:
            node.fail("the outage ends before it starts; `to` must not be earlier than `from`")
        return outage
    return read_ticks(node, None, *RANGES[name])


def _read_bands(node: Node) -> Delays:
    """Read percentiles as bands of delays, in each of which every delay is equally likely."""
    marks = read_marks(node, lambda value: read_ticks(value, None, *RANGES["delay"]))
    if marks[-1][0] != 1:
        node.fail("the slowest messages have to land some time; add `max`")
    ends, lows, highs = [], [], []
    low = 1
    for share, ticks in marks:
        high = int(ticks)
        if share:
            ends.append(int(share * HASH_RANGE))
            lows.append(min(low, high))
            highs.append(high)
        low = high + 1 if share else high
    return Delays(tuple(ends), tuple(lows), tuple(highs))
