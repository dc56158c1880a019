"""The settings of the cluster, or in Istio the destination, to which a route sends."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from receipt_gap_workflow.configs.reading import Reading, duration
from receipt_gap_workflow.units import decimal_text

ISTIO_CONNECT_TIMEOUT = Fraction(10)
OUTLIER_NOTE = (
    "Outlier detection is taken to leave a host in service. With one host and no panic threshold "
    "it acts as a circuit breaker, which you can state as the layer's `breaker`."
)


class RetryLimit(NamedTuple):
    """The retries in flight may be this percentage of the active requests, or `least` if more."""

    percent: Fraction
    least: int


class Upstream(NamedTuple):
    """The limits that one cluster or destination puts on a request."""

    connect_timeout: Fraction
    retry_limit: RetryLimit | None
    breaker: dict[str, str] | None = None  # as a study file would write it


def set_upstream(upstreams: Sequence[Upstream], reading: Reading) -> None:
    """Set the layer's keys from the upstreams that a request may go to.

    The model has one set of limits, so where they differ it takes those that allow the most.
    """
    if any(upstream != upstreams[0] for upstream in upstreams):
        reading.notes.append(
            "The request may meet upstream settings that differ, so the longest connect timeout "
            "and the loosest limit on retries are taken."
        )
    reading.keys["connect_timeout"] = duration(max(each.connect_timeout for each in upstreams))
    limits = [each.retry_limit for each in upstreams if each.retry_limit]
    if len(limits) == len(upstreams):
        reading.keys["retry_budget"] = {
            "share": f"{decimal_text(max(limit.percent for limit in limits))}%",
            "least": str(max(limit.least for limit in limits)),
        }
    else:
        reading.keys["retry_budget"] = "none"
    if len(upstreams) == 1 and upstreams[0].breaker:
        reading.keys["breaker"] = upstreams[0].breaker
    elif any(upstream.breaker for upstream in upstreams):
        reading.notes.append(OUTLIER_NOTE)
