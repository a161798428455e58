"""Eigenpairs of a symmetric-definite pencil in part of its spectrum, by contour integration."""
