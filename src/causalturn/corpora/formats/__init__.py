"""Readers of manifest and directory formats."""
