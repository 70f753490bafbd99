"""Dictated numbers, spellings and addresses: when a value is complete, and its written form."""
