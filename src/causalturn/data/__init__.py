"""Stored training data: prepared timelines and pools of examples."""
