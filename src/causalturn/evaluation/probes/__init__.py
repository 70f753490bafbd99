"""Probes of dictation, values, profiles, hotwords, noise and transcription. `experiments` builds their recordings."""
