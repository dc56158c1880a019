"""Requests, and the steps that name them."""

from decimal import Decimal
from typing import NamedTuple


class Request(NamedTuple):
    name: str
    principal: str
    key: str
    operation: str
    destination: str
    amount: Decimal
    asset: str

    @property
    def fingerprint(self) -> tuple[str, str, Decimal, str]:
        return self.operation, self.destination, self.amount, self.asset


class Step(NamedTuple):
    event: str
    request: str
    store: int | None = None  # from 1; None is the store that the request reached, or the first

    def __str__(self) -> str:
        place = f"@{self.store}" if self.store else ""
        return f"{self.event} {self.request}{place}"


_FIRST = Request("first", "alice", "k1", "op1", "shop", Decimal("10.00"), "USD")
USUAL = {
    request.name: request
    for request in (
        _FIRST,
        _FIRST._replace(name="retry"),
        _FIRST._replace(name="third"),
        _FIRST._replace(name="new_key", key="k2"),
        _FIRST._replace(name="changed", amount=Decimal("25.00")),
        _FIRST._replace(name="other", principal="bob"),
        _FIRST._replace(name="second", key="k2", operation="op2"),
    )
}
