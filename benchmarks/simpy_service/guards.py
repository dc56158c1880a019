"""What the calls of one layer share."""

from receipt_gap.service.spec import Layer


class Guards:
    def __init__(self, layer: Layer) -> None:
        self.quota = layer.quota
        self.tokens = layer.quota.capacity if layer.quota else 0

    def allows_retry(self) -> bool:
        if self.quota and self.tokens < self.quota.cost:
            return False
        self.tokens -= self.quota.cost if self.quota else 0
        return True

    def on_return(self, has_succeeded: bool, attempts: int) -> None:
        if (quota := self.quota) and has_succeeded:
            refund = quota.cost if quota.refunds_retry and attempts > 1 else quota.refund
            self.tokens = min(self.tokens + refund, quota.capacity)
