"""Exact errors for Gaussian mixtures, and the information limits of the trade-off."""
