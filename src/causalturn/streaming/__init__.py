"""The streaming session that replay and transcription both drive."""
