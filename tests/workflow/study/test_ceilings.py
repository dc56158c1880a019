"""The shortcuts that spare a sweep the search for a duplicate agree with that search."""

from hypothesis import given, settings

from receipt_gap.service import runs
from receipt_gap.service.worst.assessment import duplicable
from receipt_gap_workflow.study.service.analysis import service_ceilings
from strategies import seeds, services, stacks


@given(services, stacks, seeds)
@settings(max_examples=150)
def test_an_effect_can_repeat_exactly_when_the_search_says_so(world, stack, seed):
    run = runs.run(world, stack, range(seed // 2, seed // 2 + 2), True)
    ceilings = service_ceilings(world, stack, has_duplicated=bool(run.totals["duplicates"].any()))
    assert set(ceilings.duplicates_by_effect) == duplicable(world, stack)
