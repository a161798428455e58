"""Atomic result files."""
