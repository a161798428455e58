"""Products of a square matrix, held by rows, with blocks of vectors in the same layout."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from hpcspec.parallel.exchange import all_rows, csr_from_parts
from hpcspec.parallel.halo import Halo
from hpcspec.parallel.rows import RowLayout

# Other ranks' rows arrive this many columns at a time, which bounds the memory they take.
_COLUMNS = 32


class RowMatrix:
    """This rank's dense or CSR `rows` of a square matrix. Collective."""

    def __init__(self, rows: np.ndarray | sp.csr_array, layout: RowLayout) -> None:
        self.rows, self.layout = rows, layout
        if not isinstance(rows, np.ndarray):
            rows.sum_duplicates()  # Now, as SciPy might later reorder the values that we share.
            halo = self._halo = Halo(layout, rows.indices)
            self._compact = csr_from_parts(rows.data, halo.columns, rows.indptr, halo.size)

    def diagonal(self) -> np.ndarray:
        return self.rows.diagonal(self.layout.start)

    def times(self, block: np.ndarray) -> np.ndarray:
        """This rank's rows of the product with a float64 block. Collective."""
        if isinstance(self.rows, np.ndarray):
            return self.rows @ all_rows(self.layout.comm, block)
        product = np.empty(block.shape)
        for start in range(0, block.shape[1], _COLUMNS):
            columns = slice(start, start + _COLUMNS)
            product[:, columns] = self._compact @ self._halo.extend(block[:, columns])
        return product
