"""The array types that every layer speaks, and index arithmetic on them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Array: TypeAlias = np.ndarray[Any, Any]
#: A sparse matrix by rows. Each row is usually a linear form in the latent variables.
Rows: TypeAlias = sparse.csr_array

LOG_2PI = float(np.log(2 * np.pi))


def make_rows(values: Array, columns: Array, starts: Array, width: int) -> Rows:
    """Rows from their three arrays. Indices are always 32-bit, so that kernels compile once."""
    parts = (
        np.asarray(values, float),
        columns.astype(np.int32, copy=False),
        starts.astype(np.int32, copy=False),
    )
    return Rows(parts, shape=(len(starts) - 1, width))


def unit_rows(columns: Array, width: int, values: Array | float = 1.0) -> Rows:
    """Row k picks `columns[k]`, times `values[k]`."""
    return make_rows(np.full(len(columns), values), columns, np.arange(len(columns) + 1, dtype=np.int32), width)


def no_rows(count: int, width: int) -> Rows:
    """Rows with no entries."""
    return make_rows(np.zeros(0), np.zeros(0, np.int32), np.zeros(count + 1, np.int32), width)


def widen(rows: Rows, width: int) -> Rows:
    """The same rows among more columns, with no copy."""
    return rows if rows.shape[1] == width else make_rows(rows.data, rows.indices, rows.indptr, width)


def stack_rows(blocks: list[Rows], width: int) -> Rows:
    """Blocks of rows one under another."""
    if len(blocks) <= 1:
        return widen(blocks[0], width) if blocks else no_rows(0, width)
    bases = starts_of([block.nnz for block in blocks]).tolist()
    starts = [block.indptr[:-1] + base for block, base in zip(blocks, bases, strict=False)]
    return make_rows(
        np.concatenate([block.data for block in blocks]),
        np.concatenate([block.indices for block in blocks]),
        np.concatenate([*starts, np.array(bases[-1:], np.int32)]),
        width,
    )


def row_lengths(rows: Rows) -> Array:
    return np.diff(rows.indptr)


def is_unit(rows: Rows) -> bool:
    """Whether every row has exactly one entry."""
    return bool(rows.nnz == rows.shape[0] and (row_lengths(rows) == 1).all())


def entry_rows(rows: Rows) -> Array:
    """The row of each entry."""
    return np.repeat(np.arange(rows.shape[0]), row_lengths(rows))


def take_rows(rows: Rows, index: Array) -> Rows:
    count, length = rows.shape[0], rows.nnz // max(rows.shape[0], 1)
    if rows.nnz == count * length and length and (row_lengths(rows) == length).all():
        values, columns = (
            np.take(each.reshape(count, length), index, axis=0).ravel() for each in (rows.data, rows.indices)
        )
        return make_rows(values, columns, np.arange(0, len(values) + 1, length, dtype=np.int32), rows.shape[1])
    if len(index) > 1000:
        return rows[index]
    entries, starts = spans(rows.indptr[index], rows.indptr[index + 1])
    return make_rows(rows.data[entries], rows.indices[entries], starts, rows.shape[1])


def scale_rows(rows: Rows, factors: Array | float) -> Rows:
    """Each row times its factor. Entries that become zero are dropped."""
    if np.ndim(factors) and np.count_nonzero(factors) < 0.5 * rows.shape[0]:
        kept, starts = np.flatnonzero(factors), np.zeros(rows.shape[0] + 1, np.int32)
        some = scale_rows(take_rows(rows, kept), np.asarray(factors)[kept])
        starts[kept + 1] = row_lengths(some)
        return make_rows(some.data, some.indices, np.cumsum(starts, out=starts), rows.shape[1])
    spread = np.repeat(factors, row_lengths(rows)) if np.ndim(factors) else factors
    scaled = make_rows(rows.data * spread, rows.indices, rows.indptr, rows.shape[1])
    if not scaled.data.all():
        scaled = scaled.copy()
        scaled.eliminate_zeros()
    return scaled


def starts_of(sizes: Any) -> Array:
    """Where each of some runs of these sizes begins, end to end, and last where they finish."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=starts[1:])
    return starts


def spans(starts: Array, stops: Array) -> tuple[Array, Array]:
    """The ranges `starts[k]:stops[k]` end to end, and where each begins in that list."""
    lengths = stops - starts
    bounds = starts_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1]), bounds


def first_of_each(codes: Array, count: int) -> Array:
    """The first position at which each of the codes 0 to count − 1 occurs, or −1."""
    first = np.full(count, -1)
    first[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    return first


def members_of(codes: Array) -> list[Array]:
    """For each of the codes 0, 1 and so on, the positions at which it occurs."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def distinct(keys: Array) -> tuple[Array, Array]:
    """For integer keys: the first position of each distinct one, in key order, and every key's rank."""
    if len(keys) and 0 <= keys.min() <= keys.max() < 4 * len(keys) + 1024:
        first = first_of_each(keys, int(keys.max()) + 1)
        return first[first >= 0], (np.cumsum(first >= 0) - 1)[keys]
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first, codes


def scramble(bits: Array) -> Array:
    """Well-mixed 64-bit hashes of 64-bit values."""
    mixed = (bits.view(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32))


def distinct_tuples(*columns: Array) -> tuple[Array, Array]:
    """As `distinct`, for the tuples formed by 64-bit columns of one length."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if len(column) and (column != column[0]).any():
            keys = scramble(keys ^ scramble(np.ascontiguousarray(column)))
    return distinct(keys.view(np.int64))
