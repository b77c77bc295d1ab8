"""Plots, heatmap rendering and HTML pages."""
