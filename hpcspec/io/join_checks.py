"""Signs that tables with different ids were not meant to describe different samples."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from mpi4py import MPI

from hpcspec.io.arrays import same_width
from hpcspec.io.cells import shown
from hpcspec.io.dataset import Dataset
from hpcspec.io.numbering import number_by_hashing
from hpcspec.parallel.errors import InputError, raise_together
from hpcspec.parallel.exchange import Route, all_rows, reduced
from hpcspec.parallel.rows import RowLayout

OTHER_WAYS = "name the ids with id_column=COLUMN, or pair the rows in order with id_column=none"
_ROW_NUMBERS = ("", "1", "#", "index", "idx", "row", "unnamed: 0")
_LEAST_SHARED = 0.1
_FOLDS = (
    (r"[\s\pZ]+", ""),
    (r"^(\d+)\.0+$", r"\1"),
    (r"(^|\D)0+(\d)", r"\1\2"),
    (r"[.-]", "_"),
)


def first_id(comm: MPI.Comm, ids: np.ndarray | None) -> str:
    assert ids is not None
    return shown("".join(map(str, all_rows(comm, ids[:1])[:1])))


def _counts_rows(comm: MPI.Intracomm, view: Dataset) -> bool:
    assert view.ids is not None
    if view.ids.dtype.kind != "i":
        return False
    numbers = RowLayout.of(comm, len(view.ids)).indices()
    return any(comm.allreduce(np.array_equal(view.ids, numbers + b), op=MPI.LAND) for b in (0, 1))


def refuse_row_numbers(comm: MPI.Intracomm, views: list[Dataset]) -> None:
    """Row numbers that each table got by itself would join the wrong samples. Collective."""
    counting = [view for view in views if _counts_rows(comm, view)]
    is_one_column = len({view.id_name for view in views}) == 1
    for view in counting if len(counting) == len(views) or not is_one_column else ():
        if view.id_name in _ROW_NUMBERS:
            raise InputError(
                f"the views differ in their samples, but the ids of {view.name} only count its "
                "rows; name the true ids with id_column=COLUMN, or these with id_column=1"
            )


def _folded(comm: MPI.Comm, ids: np.ndarray) -> np.ndarray:
    import pyarrow.compute as pc

    texts = pc.utf8_lower(pa.array(ids, pa.string()))
    for pattern, replacement in _FOLDS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return same_width(comm, np.array(texts.to_pylist(), dtype=str))


def doubt_spellings(
    comm: MPI.Intracomm, views: list[Dataset], ids: np.ndarray, has: np.ndarray
) -> None:
    """Refuse ids that differ between tables only in how they are written. Collective.

    `has` tells which views have each of the joined `ids`. If one table has two such spellings,
    they do tell samples apart, and a warning is enough.
    """
    if ids.dtype.kind != "U":
        return
    partial = ~has.all(axis=1)
    ids, has = ids[partial], has[partial]
    by_fold, numbers = number_by_hashing(comm, _folded(comm, ids))
    if by_fold.n == comm.allreduce(len(ids)):
        return
    route = Route(comm, by_fold.owners(numbers))
    numbers, ids, has = map(route.send, (numbers, ids, has))
    order = np.argsort(numbers, kind="stable")
    alike = np.flatnonzero(np.diff(numbers[order]) == 0)
    first, second = order[alike], order[alike + 1]
    is_apart = ~(has[first] & has[second]).any(axis=1)
    pairs = [
        (str(ids[a]), str(ids[b]), int(has[a].argmax()), int(has[b].argmax()))
        for a, b in zip(first[is_apart], second[is_apart], strict=True)
    ]
    if not (least := comm.allreduce([min(pairs)] if pairs else [])):
        return
    ours, theirs, v, w = min(least)
    found = (
        f"{views[v].name} has the id {shown(ours)} and {views[w].name} has {shown(theirs)}, which "
        "differ only in case, spaces, punctuation or zeros"
    )
    if comm.allreduce(bool(is_apart.all()), op=MPI.LAND):
        raise InputError(
            f"{found} ({comm.allreduce(len(pairs)):,} such pairs); write them alike if they are "
            "one sample, and less alike if they are two"
        )
    views[0].warnings.append(f"{found}, and count as two samples")


def doubt_overlap(comm: MPI.Intracomm, views: list[Dataset], has: np.ndarray) -> None:
    """Refuse a table that shares no id with the others, and one with an empty id. Collective."""
    sizes, shared = reduced(comm, np.array([has.sum(0), has[has.sum(1) > 1].sum(0)])).tolist()
    for v, view in enumerate(views):
        assert view.ids is not None
        is_empty = view.ids.dtype.kind == "U" and (view.ids == "").any()
        problem = f"{view.name} has a row without an id, so it cannot be joined; {OTHER_WAYS}"
        raise_together(comm, problem if is_empty else None)
        other = views[0 if v else 1]
        if sizes[v] and not shared[v]:
            raise InputError(
                f"{view.name} shares no id with the other views: it has {first_id(comm, view.ids)} "
                f"where {other.name} has {first_id(comm, other.ids)}; {OTHER_WAYS}"
            )
        if shared[v] < _LEAST_SHARED * min(sizes[v], sum(sizes) - sizes[v]):
            view.warnings.append(
                f"{view.name} shares only {shared[v]:,} of its {sizes[v]:,} ids with the other "
                "views; are they ids of the same kind?"
            )
