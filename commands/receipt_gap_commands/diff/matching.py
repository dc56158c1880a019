"""Deciding which case of one study is which case of another."""

from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Literal, NamedTuple

from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import Study

# A case is known by its names, or else by its inputs. Failing both, it is a guess.
MatchedBy = Literal["name", "inputs", "guess"]


class Pair(NamedTuple):
    """A case of the base, and the case of the head that it has become."""

    base: Case
    head: Case
    matched_by: MatchedBy


class Matching(NamedTuple):
    """The cases that two studies share, and those that only one has."""

    pairs: list[Pair]
    dropped: list[Case]
    added: list[Case]


def match_cases(base: Study, head: Study) -> Matching:
    """Pair the cases by name, then by equal inputs, and then by guessing at one renamed name."""
    settings = _renamed(*((setting.name for setting in each.settings) for each in (base, head)))
    policies = _renamed(base.policy_names, head.policy_names)

    def new_names(case: Case) -> Hashable:
        setting, policy, swept = _names(case)
        return settings.get(setting, setting), policies.get(policy, policy), swept

    inputs = attrgetter("without_names")
    matching = Matching([], list(base.cases), list(head.cases))
    matching = _pair_more(matching, "name", _names, _names)
    matching = _pair_more(matching, "inputs", inputs, inputs)
    return _pair_more(matching, "guess", new_names, _names)


def _pair_more(
    matching: Matching,
    matched_by: MatchedBy,
    base_key: Callable[[Case], Hashable],
    head_key: Callable[[Case], Hashable],
) -> Matching:
    waiting = dict[Hashable, list[Case]]()
    for case in matching.added:
        waiting.setdefault(head_key(case), []).append(case)
    pairs, dropped = list(matching.pairs), []
    for case in matching.dropped:
        if equals := waiting.get(base_key(case)):
            pairs.append(Pair(case, equals.pop(0), matched_by))
        else:
            dropped.append(case)
    return Matching(pairs, dropped, [case for cases in waiting.values() for case in cases])


def _renamed(base_names: Iterable[str], head_names: Iterable[str]) -> dict[str, str]:
    """If just one name has gone and just one has come, map the first to the second."""
    old, new = set(base_names), set(head_names)
    gone, come = old - new, new - old
    return {gone.pop(): come.pop()} if len(gone) == len(come) == 1 else {}


def _names(case: Case) -> tuple[str, str, Hashable]:
    return case.setting.name, case.policy.name, frozenset(case.setting.swept.items())
