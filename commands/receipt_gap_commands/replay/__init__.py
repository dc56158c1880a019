"""receipt-gap play."""
