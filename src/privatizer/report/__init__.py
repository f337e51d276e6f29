"""Plots and the page for the privacy officer."""
