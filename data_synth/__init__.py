"""Data synthesis: labeled pools and evaluation streams from recordings and text-to-speech voices."""
