"""Audio decoding, rendering, augmentation and voice activity detection."""
