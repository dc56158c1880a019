from receipt_gap.measures import DECLARED
from receipt_gap.service.engine import causes
from receipt_gap_workflow.harms import HARMS


def test_the_table_has_the_engines_harms_in_its_order_and_only_declared_measures():
    assert tuple(HARMS) == causes.HARMS
    assert all(harm.measure in DECLARED for harm in HARMS.values())
    assert all(DECLARED[harm.jobs].counts == "jobs" for harm in HARMS.values())
