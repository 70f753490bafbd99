"""Marker labels, completeness judges and dictation patterns."""
