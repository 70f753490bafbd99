"""Detectors to compare an adapter with."""
