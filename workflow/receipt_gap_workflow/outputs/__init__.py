"""What a results folder holds. A run writes it and the audit derives it again, by one code."""
