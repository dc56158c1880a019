"""Reading the settings of a study of the service model."""

from collections.abc import Mapping, Sequence

from receipt_gap import fields
from receipt_gap.fields import keys_of
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named, is_exempt
from receipt_gap_workflow.reading.sweeps import Choice, overlay
from receipt_gap_workflow.reading.values import Context
from receipt_gap_workflow.study.service import paths, stacks, worlds
from receipt_gap_workflow.study.service.rounding import rounding_problem
from receipt_gap_workflow.study.settings import ServiceSetting

_LAYER_PATHS = list(fields.sweepable(stacks.LAYER_KEYS))
_LAYER_SUFFIXES = tuple(f".{path}" for path in _LAYER_PATHS)
_POLICY_PATHS = [key for key in fields.sweepable(stacks.POLICY_KEYS) if key != "layers"]


class ServiceReader:
    """Reads one study's settings.

    A sweep has far fewer different worlds, or policies, than it has settings. So each is read
    once for the swept values that reach it, and is then shared.
    """

    parameters = keys_of(ServiceWorld)
    policy_keys = stacks.POLICY_KEYS

    def __init__(self, context: Context, tick: Node | None) -> None:
        """`tick` is where to report a time that the tick would round, or None to allow those."""
        self.context, self._tick = context, tick
        self._worlds: dict[tuple[object, ...], tuple[dict[str, Node], ServiceWorld]] = {}
        self._stacks: dict[tuple[object, ...], Stack] = {}

    def merged(self, defaults: Mapping[str, Node], changes: Mapping[str, Node]) -> dict[str, Node]:
        """Lay a setting's parameters over the defaults. A path into a policy is kept as it is."""

        def is_of_a_layer(key: str) -> bool:
            of_the_world = any(paths.is_of_the_world(nodes, key) for nodes in (defaults, changes))
            return "." in key and _may_reach_a_policy(key) and not of_the_world

        of_layers = {key: node for key, node in changes.items() if is_of_a_layer(key)}
        others = {key: node for key, node in changes.items() if key not in of_layers}
        return paths.merged(defaults, others) | of_layers

    def sweepable(self, settings: Sequence[Named], policies: Sequence[Named]) -> list[str]:
        """Return the keys that `sweep` may have."""
        of_worlds = (path for setting in settings for path in paths.world_paths(setting.fields))
        return list(dict.fromkeys([*of_worlds, *_POLICY_PATHS, *_paths_of_layers(policies)]))

    def read_setting(
        self, written: Named, policies: Sequence[Named], choices: Sequence[Choice]
    ) -> ServiceSetting:
        """Read a setting as it is with one value of each swept key."""
        nodes, world = self._swept_world(written, policies, choices)
        swept_timeouts = (choice.node for choice in choices if choice.key == "timeout")
        surroundings = stacks.Surroundings(
            timeout=next(swept_timeouts, nodes.get("timeout")),
            keeps_keys="retention" in nodes or bool(world.receiver.design),
            receiver=stacks.receiver_named_by(nodes),
            has_entities=bool(world.entities),
        )
        changes = [*self._changes_to_policies(written, policies), *choices]
        built = []
        for policy in policies:
            built.append(stack := self._swept_stack(written, policy, changes, surroundings))
            sends_key = stack.key_depth is not None and not world.is_graph
            if sends_key and worlds.has_receiver(nodes) and not world.receiver.design:
                nodes["receiver"].fail(
                    f"{policy.name} sends a key, so say what the receiver does with one, as in "
                    "`design: unique-row`; `receipt-gap lab designs` lists the choices"
                )
        swept = {choice.key: choice.shown for choice in choices}
        setting = ServiceSetting(written.name, swept, world, tuple(built))
        if self._tick and (problem := rounding_problem(setting, self.context.tick)):
            self._tick.fail(f"in setting {setting.label!r}, {problem}")
        return setting

    def _changes_to_policies(self, written: Named, policies: Sequence[Named]) -> list[Choice]:
        """Return what a setting gives for paths such as `gateway.timeout`."""
        changes = [Choice(key, node, "") for key, node in written.fields.items() if "." in key]
        for key, node, _ in changes:
            if key not in (*_POLICY_PATHS, *_paths_of_layers(policies)):
                node.fail(f"unknown key; {suggest(key, self.sweepable([written], policies))}")
        return changes

    def _swept_world(
        self, written: Named, policies: Sequence[Named], choices: Sequence[Choice]
    ) -> tuple[dict[str, Node], ServiceWorld]:
        """Return the world, and the nodes that it was read from."""
        # `timeout` stands among a setting's parameters, but only the policies read it.
        reaching = [choice for choice in choices if choice.key not in stacks.POLICY_KEYS]
        memo_key = (written.name, *((choice.key, choice.shown) for choice in reaching))
        if memo_key not in self._worlds:
            nodes = written.fields
            for key, node, _ in reaching:
                if paths.is_of_the_world(nodes, key):
                    nodes = paths.changed(nodes, key, node)
                elif not _is_of_a_policy(key, policies):
                    node.fail(f"setting {written.name!r} has no such service")
            self._worlds[memo_key] = nodes, worlds.read_world(nodes, self.context, written.at)
        return self._worlds[memo_key]

    def _swept_stack(
        self,
        written: Named,
        policy: Named,
        choices: Sequence[Choice],
        surroundings: stacks.Surroundings,
    ) -> Stack:
        reaching = [choice for choice in choices if _may_reach_a_policy(choice.key)]
        values = ((choice.key, choice.shown) for choice in reaching)
        # The timeout's node cannot be hashed, but the setting's name and the values imply it.
        memo_key = (written.name, policy.name, surroundings._replace(timeout=None), *values)
        if memo_key not in self._stacks:
            nodes, layers = swept_policy(policy, reaching)
            stack = stacks.read_stack(policy.name, nodes, layers, surroundings, self.context)
            self._stacks[memo_key] = stack
        return self._stacks[memo_key]


def _layer_names(policies: Sequence[Named]) -> list[str]:
    return [layer.name for policy in policies for layer in stacks.written_layers(*policy)]


def _paths_of_layers(policies: Sequence[Named]) -> list[str]:
    return [f"{name}.{path}" for name in _layer_names(policies) for path in _LAYER_PATHS]


def _is_of_a_policy(key: str, policies: Sequence[Named]) -> bool:
    return key in _POLICY_PATHS or any(
        key.startswith(f"{name}.") for name in _layer_names(policies)
    )


def _may_reach_a_policy(key: str) -> bool:
    """A layer's name may have dots in it, so any key that ends in a layer's key may be one."""
    return key in _POLICY_PATHS or key.endswith(_LAYER_SUFFIXES)


def swept_policy(
    policy: Named, choices: Sequence[Choice]
) -> tuple[Mapping[str, Node], list[Named]]:
    """Return the policy's nodes and its layers, with the swept values laid over them."""
    nodes, layers = policy.fields, stacks.written_layers(*policy)
    for key, node, _ in choices:
        first = key.partition(".")[0]
        if key in _POLICY_PATHS and is_exempt(policy, first):
            continue
        if key in _LAYER_PATHS:
            if len(layers) > 1:
                node.fail(
                    f"{policy.name} has several layers; say which, as in {layers[-1].name}.{key}"
                )
            layers = [_swept_layer(layers[0], key, node)]
        elif key in _POLICY_PATHS and not any(layer.name == first for layer in layers):
            nodes = overlay(nodes, key.split("."), node)
        for position, layer in enumerate(layers):
            path = key.removeprefix(f"{layer.name}.")
            if path != key and path in _LAYER_PATHS:
                layers[position] = _swept_layer(layer, path, node)
    return nodes, layers


def _swept_layer(layer: Named, key: str, node: Node) -> Named:
    nodes = overlay(layer.fields, key.split("."), node)
    if rival := {"waits": "backoff", "backoff": "waits"}.get(key):
        nodes.pop(rival, None)
    return layer._replace(fields=nodes)
