"""Distributed linear algebra: PETSc matrices, the eigensolver and k-means."""
