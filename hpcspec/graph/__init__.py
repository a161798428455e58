"""Neighbour search, edge weights and connected components."""
