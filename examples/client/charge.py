"""Stripe's SDK inside tenacity, for `receipt-gap probe-client` to try.

python charge.py URL [--one-key]
"""

import sys
from uuid import uuid4

import stripe
from tenacity import retry, stop_after_attempt, wait_fixed

stripe.api_base, stripe.api_key = sys.argv[1], "none"
stripe.default_http_client = stripe.RequestsClient(timeout=1)
# Given no key, the SDK makes one for each call, so each of tenacity's retries gets a new key.
key = str(uuid4()) if "--one-key" in sys.argv else None


@retry(stop=stop_after_attempt(2), wait=wait_fixed(0.2))
def charge() -> None:
    """Make one charge. The SDK retries inside this call, and tenacity retries around it."""
    stripe.Charge.create(amount=1000, currency="usd", idempotency_key=key)


charge()
