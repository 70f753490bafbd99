"""Named presets, each a complete run."""
