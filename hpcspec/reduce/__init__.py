"""Dimensionality reduction estimators."""
