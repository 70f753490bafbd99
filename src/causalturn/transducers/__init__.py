"""Streaming inference for cache-aware FastConformer RNN-Ts, with the state as an explicit, immutable value."""
