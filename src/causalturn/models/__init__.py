"""Backbones, attention and adapters."""
