"""receipt-gap diff, which compares two studies for the review of a change."""
