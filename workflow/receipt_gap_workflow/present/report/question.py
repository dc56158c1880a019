"""What a study asked, so that a reader who has only the page knows what each figure assumes."""

from collections import Counter, defaultdict
from itertools import groupby
from operator import attrgetter

from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.service.words import design_text, design_words
from receipt_gap_workflow.study.study import Study


class Question:
    """What most settings share is said once, and each setting then says how it differs."""

    def __init__(self, study: Study) -> None:
        self._tick, self._points = study.tick, study.points
        seen, stacks = (
            defaultdict[str, Counter[str]](Counter),
            defaultdict[str, Counter[str]](Counter),
        )
        for point in study.points:
            for tallies, facts in ((seen, self._world(point)), (stacks, self._policies(point))):
                for name, words in facts.items():
                    tallies[name][words] += 1
        self.world, self.policies = (
            {
                name: words
                for name, own in tallies.items()
                for words, count in own.most_common(1)
                if 2 * count > len(study.points)
            }
            for tallies in (seen, stacks)
        )

    def _world(self, point: Point) -> dict[str, str]:
        return point.model.words.parameters(point.world, self._tick)

    def _policies(self, point: Point) -> dict[str, str]:
        return {p.name: point.model.words.policy_text(p, self._tick) for p in point.policies}

    def _differing(self, point: Point) -> list[str]:
        world = dict.fromkeys(self.world, "none") | self._world(point)
        parts = [
            f"{name} {words}" for name, words in world.items() if words != self.world.get(name)
        ]
        policies = self._policies(point).items()
        return parts + [
            f"{name}: {own}" for name, own in policies if own != self.policies.get(name)
        ]

    def own(self, point: Point) -> str:
        return "; ".join(self._differing(point))

    def settings(self) -> dict[str, str]:
        """For each named one, what all of its points have and most others do not."""
        found = {}
        for name, points in groupby(self._points, key=attrgetter("setting")):
            first, *rest = map(self._differing, points)
            found[name] = "; ".join(own for own in first if all(own in other for other in rest))
        return found if len(found) > 1 else {}

    def designs(self) -> dict[str, str]:
        worlds = (point.world for point in self._points if point.model.has_clock)
        used = {own.design: None for world in worlds for own in world.every_service}
        return {design_text(own): design_words(own) for own in used if own}
