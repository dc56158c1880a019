"""What a study asked, so that a reader who has only the page knows what each figure assumes."""

from collections import Counter, defaultdict
from itertools import groupby
from operator import attrgetter

from receipt_gap_workflow.study.descriptions import parameter_texts, policy_text
from receipt_gap_workflow.study.service.words import design_text, design_words
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study


class Question:
    """What most settings share is said once, and each setting then says how it differs."""

    def __init__(self, study: Study) -> None:
        self._tick, self._points = study.tick, study.settings
        seen, stacks = (
            defaultdict[str, Counter[str]](Counter),
            defaultdict[str, Counter[str]](Counter),
        )
        for point in study.settings:
            for tallies, facts in ((seen, self._world(point)), (stacks, self._policies(point))):
                for name, words in facts.items():
                    tallies[name][words] += 1
        self.world, self.policies = (
            {
                name: words
                for name, own in tallies.items()
                for words, count in own.most_common(1)
                if 2 * count > len(study.settings)
            }
            for tallies in (seen, stacks)
        )

    def _world(self, point: Setting) -> dict[str, str]:
        return parameter_texts(point, self._tick)

    def _policies(self, point: Setting) -> dict[str, str]:
        return {p.name: policy_text(p, self._tick) for p in point.policies}

    def _differing(self, point: Setting) -> list[str]:
        world = dict.fromkeys(self.world, "none") | self._world(point)
        parts = [
            f"{name} {words}" for name, words in world.items() if words != self.world.get(name)
        ]
        policies = self._policies(point).items()
        return parts + [
            f"{name}: {own}" for name, own in policies if own != self.policies.get(name)
        ]

    def own(self, point: Setting) -> str:
        return "; ".join(self._differing(point))

    def settings(self) -> dict[str, str]:
        """For each named one, what all of its points have and most others do not."""
        found = {}
        for name, points in groupby(self._points, key=attrgetter("name")):
            first, *rest = map(self._differing, points)
            found[name] = "; ".join(own for own in first if all(own in other for other in rest))
        return found if len(found) > 1 else {}

    def designs(self) -> dict[str, str]:
        used = {own.design: None for point in self._points for own in point.services}
        return {design_text(own): design_words(own) for own in used if own}
