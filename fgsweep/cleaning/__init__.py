"""Foreground cleaners, behind one interface."""
