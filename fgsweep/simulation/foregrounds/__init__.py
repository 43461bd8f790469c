"""Galactic and extragalactic foregrounds, before the beam."""
