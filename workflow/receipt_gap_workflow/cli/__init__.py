"""The receipt-gap command."""
