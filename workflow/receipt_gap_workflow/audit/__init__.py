"""Auditing results, by deriving every file again and comparing it with the stored one."""
