"""receipt-gap window."""
