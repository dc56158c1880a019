"""What a study asked, so that a reader who has only the page knows what each figure assumes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from receipt_gap_workflow.study.analyses import analysis_of, parameter_texts
from receipt_gap_workflow.study.service.words import design_text, design_words
from receipt_gap_workflow.study.settings import Case, Setting
from receipt_gap_workflow.study.study import Study

Facts = dict[str, str]  # the words for each parameter of a world, or for each policy


class StudyQuestion:
    """Describes once what most settings share, and then how each setting differs."""

    def __init__(self, study: Study) -> None:
        self._settings, self._tick = study.settings, study.tick
        # The settings of a sweep mostly share their worlds or their policies.
        self._described_worlds: dict[object, Facts] = {}
        self._described_policies: dict[object, str] = {}
        self.world = self._shared(map(self._world_facts, self._settings))
        self.policies = self._shared(map(self._policy_facts, self._settings))

    def _world_facts(self, setting: Setting) -> Facts:
        facts = self._described_worlds.get(setting.world)
        if facts is None:
            facts = self._described_worlds[setting.world] = parameter_texts(setting, self._tick)
        return facts

    def _policy_facts(self, setting: Setting) -> Facts:
        return {case.policy.name: self._policy_text(case) for case in setting.cases}

    def _policy_text(self, case: Case) -> str:
        text = self._described_policies.get(case.policy)
        if text is None:
            text = self._described_policies[case.policy] = analysis_of(case).policy_text(self._tick)
        return text

    def _shared(self, by_setting: Iterable[Facts]) -> Facts:
        """Keep the facts that more than half of the settings have."""
        counts = defaultdict[str, Counter[str]](Counter)
        for facts in by_setting:
            for name, words in facts.items():
                counts[name][words] += 1
        shared = {}
        for name, versions in counts.items():
            [(words, count)] = versions.most_common(1)
            if 2 * count > len(self._settings):
                shared[name] = words
        return shared

    def differences(self, setting: Setting) -> list[str]:
        """List how a setting differs from what most settings share."""
        world = dict.fromkeys(self.world, "none") | self._world_facts(setting)
        policies = self._policy_facts(setting)
        parts = [f"{key} {words}" for key, words in world.items() if words != self.world.get(key)]
        return parts + [
            f"{name}: {words}"
            for name, words in policies.items()
            if words != self.policies.get(name)
        ]

    def named_settings(self) -> dict[str, str]:
        """If several settings are named, say how each differs at all of its swept values."""
        if self._settings[0].name == self._settings[-1].name:
            return {}
        described = {}
        for name, settings in groupby(self._settings, key=attrgetter("name")):
            first, *rest = map(self.differences, settings)
            common = (part for part in first if all(part in other for other in rest))
            described[name] = "; ".join(common)
        return described

    def designs(self) -> dict[str, str]:
        """Say what each design that the study uses would be in a real system."""
        services = (service for setting in self._settings for service in setting.services)
        designs = dict.fromkeys(service.design for service in services)
        return {design_text(design): design_words(design) for design in designs if design}
