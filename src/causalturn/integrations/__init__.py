"""In-process speech-to-text plugins for voice agent frameworks. Each module needs its framework's extra."""
