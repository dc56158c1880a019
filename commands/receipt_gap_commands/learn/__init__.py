"""receipt-gap learn: writing a study from traces or an access log."""
