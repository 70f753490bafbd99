"""Tests of end-of-turn labels for leakage and shortcuts, and the repair of labels that fail them."""
