"""Readers of named corpora."""
