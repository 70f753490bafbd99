"""The data types that every layer shares: timelines, turns, events, policies and detectors."""
