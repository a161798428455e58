"""Inputs as views of the same samples, with their labels. One input is the simplest case."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from mpi4py import MPI

from hpcspec.io.columns import Columns, IndexRange
from hpcspec.io.dataset import Dataset, Reading, ReadOptions
from hpcspec.io.features import take_features
from hpcspec.io.readers import read_input
from hpcspec.io.source import Source, locate
from hpcspec.parallel.errors import InputError
from hpcspec.parallel.memory import require_memory

if TYPE_CHECKING:
    from hpcspec.io.masks import Mask

_SURELY_USABLE_WIDTH = 1 << 20


def own_labels(source: Source, options: ReadOptions, labels: dict[str, Source]) -> dict[str, str]:
    """The `labels` that are columns of `source`."""
    inside = {}
    for key, theirs in labels.items():
        if not os.path.samefile(theirs.path, source.path):
            continue
        if source.format == "libsvm":
            inside[key] = theirs.name or "label"
        elif source.is_table:
            if options.graph or not theirs.name:
                raise InputError(
                    f"{key}={theirs.name or theirs.location!r} must name a file of labels"
                    + ("" if options.graph else f", or a column as in {source.location}:NAME")
                )
            inside[key] = theirs.name
    return inside


def _label_counts(comm: MPI.Intracomm, labels: dict[str, Source]) -> set[int]:
    from hpcspec.io.arrays import read_vector
    from hpcspec.io.labels import count_listed

    counts = set()
    for source in labels.values():
        with suppress(InputError):  # It is raised again when the labels are read.
            if source.is_table:
                counts |= count_listed(comm, source)
            else:
                counts.add(comm.allreduce(len(read_vector(comm, source))))
    return counts


def locate_mask(
    comm: MPI.Intracomm, text: str | os.PathLike[str], sources: Sequence[Source]
) -> Source | None:
    """A file, or else a variable of the first input that has variables; or "none". Collective."""
    if text == "none":
        return None
    holder = next((one for one in sources if one.format in ("mat", "hdf5", "npz", "anndata")), None)
    mask = locate(comm, text, holder)
    if mask.is_table and any(os.path.samefile(mask.path, one.path) for one in sources):
        raise InputError(f"{mask.path} is a view, so the mask needs a table of its own")
    return mask


def read_mask(
    comm: MPI.Intracomm, source: Source | None, options: ReadOptions, n_views: int
) -> Mask | None:
    """The mask of `n_views` views that were read with `options`. Collective."""
    if source is None:
        return None
    if source.format == "mat":
        from hpcspec.io.matlab import open_matlab
        from hpcspec.io.matlab.masks import read_matlab_mask

        return read_matlab_mask(open_matlab(comm, source.path), source.name, n_views)
    from hpcspec.io.masks import mask_of_table

    try:
        table = read_input(comm, Reading(source, mask_options(comm, source, options)))[0]
    except InputError as error:  # No column of a mask can be left out.
        raise InputError(str(error).partition(", or leave the column out")[0]) from None
    return mask_of_table(comm, table, n_views)


def mask_options(comm: MPI.Intracomm, source: Source, options: ReadOptions) -> ReadOptions:
    """The ids of a mask's table: the column that the views' `options` name, or any with keys."""
    if not source.is_table:
        return ReadOptions()
    from hpcspec.io.columns import has_column
    from hpcspec.io.roles import id_candidates
    from hpcspec.io.table import shared_dialect

    dialect = shared_dialect(comm, source, ReadOptions(), [options.id_column])
    if options.id_column is not None and has_column(dialect, str(options.id_column)):
        return ReadOptions(id_column=options.id_column)
    keys = id_candidates(dialect, list(range(dialect.width)))
    return ReadOptions(id_column=str(keys[0] - dialect.width) if keys else None)


def _read_all(
    comm: MPI.Intracomm, readings: list[Reading], labels: dict[str, Source], widths: Sequence[int],
    mask_of: Callable[[int], Mask | None] | None,
) -> list[tuple[Reading, Dataset]]:  # fmt: skip
    """Each view. MATLAB files are read last, as the others tell how many samples there are."""
    found = {
        place: read_input(comm, reading)
        for place, reading in enumerate(readings)
        if reading.source.format != "mat"
    }
    if rest := [place for place in range(len(readings)) if place not in found]:
        from hpcspec.io.matlab import Clues, read_matlab

        counts = [comm.allreduce(one.rows.shape[0]) for views in found.values() for one in views]
        clues = Clues(counts[0] if counts else None, lambda: _label_counts(comm, labels), widths)
        if mask_of:
            clues.mask = lambda n_views: mask_of(n_views + len(counts))
        found |= zip(rest, read_matlab(comm, [readings[i] for i in rest], clues), strict=True)
    for place, views in found.items():
        for data in views:
            data.origin = place
    return [(reading, data) for place, reading in enumerate(readings) for data in found[place]]


def _as_views(
    comm: MPI.Intracomm, found: list[tuple[Reading, Dataset]], mask: Mask | None
) -> list[Dataset]:
    from hpcspec.io.gaps import settle_gaps
    from hpcspec.io.masks import apply_mask, expand_views, order_like
    from hpcspec.io.pairing import pair_rows, unnoticed_ids

    views = [data for _, data in found]
    for view in views:
        view.require_matrix()
    for place in unnoticed_ids(comm, views):
        reading, table = found[place][0], views[place].columns
        if table and reading.options.id_column is None and reading.like is None:
            (views[place],) = read_input(comm, replace(reading, id_place=table.features[0]))
            views[place].origin = found[place][1].origin
    settle_gaps(comm, views)
    if mask:
        order_like(mask, views)
        expand_views(comm, views, mask)
    pair_rows(comm, views, any(reading.options.id_column for reading, _ in found))
    if mask:
        apply_mask(comm, views, mask)
    return views


def plan_readings(
    comm: MPI.Intracomm, sources: Sequence[Source], options: ReadOptions, labels: dict[str, Source],
    likes: Sequence[Columns | None], widths: Sequence[int],
) -> list[Reading]:  # fmt: skip
    """What `load_views` asks of each input. Collective."""
    if options.symmetrise and not options.graph:
        raise InputError(f"symmetrise={options.symmetrise!r} needs graph=True")
    if options.graph and len(sources) > 1:
        raise InputError("graph=True takes one input; give shards as a folder or a pattern")
    readings, are_views = [], max(len(sources), len(widths)) > 1
    for place, source in enumerate(sources):
        if len(source.paths) > 1:
            source = source.without([one for one in labels.values() if one.paths != source.paths])
        like = likes[place] if len(likes) == len(sources) else None
        own = own_labels(source, options, labels)
        readings.append(Reading(source, options, own, like, is_view=are_views))
    if len(readings) > 1:
        from hpcspec.io.sharing import share_out

        readings = share_out(comm, readings, labels)
    for place, reading in enumerate(readings):
        if reading.source.format != "libsvm":
            continue
        # A LIBSVM file does not list the first or last features if they are zero throughout.
        if isinstance(like := reading.like, IndexRange):
            first = like.first if options.first_index is None else options.first_index
            reading.options = replace(reading.options, first_index=first, n_features=like.width)
        elif len(widths) == len(readings):
            reading.options = replace(reading.options, n_features=widths[place])
    return readings


def _require_usable_width(comm: MPI.Intracomm, data: Dataset) -> None:
    """A sparse file can claim any number of columns, and the methods keep numbers for each."""
    width = data.rows.shape[1] if data.rows.ndim == 2 and "edges" not in data.facts else 0
    if width > _SURELY_USABLE_WIDTH:
        work = f"working with the {width:,} columns of {data.name}"
        require_memory(comm, 32 * width, work, "check its sizes, or drop its empty columns")


def load_views(
    comm: MPI.Intracomm,
    sources: Sequence[Source],
    options: ReadOptions,
    labels: dict[str, Source],
    likes: Sequence[Columns | None] = (),
    widths: Sequence[int] = (),
    mask: str | os.PathLike[str] | None = None,
) -> list[Dataset]:
    """The views in `sources`, row for row. The first has the ids and the `labels`. Collective.

    A fitted model gives the `widths` of its views, and describes in `likes` the tables among its
    inputs, so that the same features are taken again. A missing view is a row of NaN.
    """
    readings = plan_readings(comm, sources, options, labels, likes, widths)
    mask_of = None
    if mask is not None:
        mask_of = cache(partial(read_mask, comm, locate_mask(comm, mask, sources), options))
    found = _read_all(comm, readings, labels, widths, mask_of)
    for place, (reading, data) in enumerate(found):
        _require_usable_width(comm, data)
        if reading.source.format == "anndata" and len(likes) == len(found):
            take_features(data, likes[place])
    given = mask_of(len(found)) if mask_of else None
    views = _as_views(comm, found, given) if len(found) > 1 or given else [found[0][1]]
    if labels:
        from hpcspec.io.view_labels import attach_labels

        attach_labels(comm, views, [reading for reading, _ in found], labels)
    return views


def load_dataset(
    comm: MPI.Intracomm,
    source: Source,
    options: ReadOptions,
    labels: dict[str, Source],
    like: Columns | None = None,
) -> Dataset:
    """`load_views` for an input that must be one matrix. Collective."""
    first, *others = load_views(comm, [source], options, labels, [like])
    if others:
        raise InputError(f"{source} holds {len(others) + 1} matrices; name one, as in {first.name}")
    return first
