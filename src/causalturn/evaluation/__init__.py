"""The replay benchmark: detectors, scoring, and the selection of settings."""
