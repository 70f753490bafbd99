"""Readers that turn corpora and manifests into timelines."""
