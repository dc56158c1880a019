"""The reduce job: the sum of each point's tallies, and the figures that follow from it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from receipt_gap_workflow.files import replacing
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs import shards
from receipt_gap_workflow.results.reduced import TableHash
from receipt_gap_workflow.results.reduction import reduce_point
from receipt_gap_workflow.stats.tally import TALLY
from receipt_gap_workflow.text import Json


def reduce(name: str, part: str) -> None:
    plan = plans.load(name)
    plans.check_code(plan.code)
    points = plan.parts[int(part)]

    def slices(kind: str) -> Iterator[tuple[int, Json]]:
        for pack in (pack for pack in plan.packs_in(int(part)) if pack.kind == kind):
            stored = zip(pack.slices, shards.read_record(pack).slices, strict=True)
            yield from ((own.point, one) for own, one in stored if own.point in points)

    histories = defaultdict[int, dict[str, list[TableHash]]](lambda: defaultdict(list))
    for point, tables in slices("histories"):
        for table, seeds in tables.items():
            histories[point][table] += [TableHash(*seed) for seed in seeds]
    with replacing(plan.reduced[int(part)]) as partial, partial.open("wb") as file:
        for point, own in groupby(slices("outcomes"), key=lambda pair: pair[0]):
            tallies = (TALLY.read(stored) for _, stored in own)
            file.write(
                reduce_point(plan.study, plan.study.points[point], tallies, histories[point]).line()
            )
