"""receipt-gap lab."""
