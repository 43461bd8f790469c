"""Simulated observations: signal, foregrounds, beam, noise, galaxies and mask."""
