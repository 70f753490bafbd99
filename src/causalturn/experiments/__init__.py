"""Runs, comparisons and studies, composed from the lower layers."""
