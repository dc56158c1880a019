"""What a study asked, so that a reader who has only the page knows what each figure assumes."""

from collections import Counter, defaultdict

from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.study import Study


class Question:
    """What most settings share is said once, and each setting then says how it differs."""

    def __init__(self, study: Study) -> None:
        self._tick = study.tick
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

    def own(self, point: Point) -> str:
        world = dict.fromkeys(self.world, "none") | self._world(point)
        parts = [
            f"{name} {words}" for name, words in world.items() if words != self.world.get(name)
        ]
        policies = self._policies(point).items()
        stacks = [
            f"{name}: {words}" for name, words in policies if words != self.policies.get(name)
        ]
        return ". ".join(filter(None, [", ".join(parts), *stacks]))
