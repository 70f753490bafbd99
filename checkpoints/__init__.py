"""The adapters that ship with causalturn."""
