"""Engines, which turn decode requests into hypotheses."""
