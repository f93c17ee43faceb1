"""Downsample long curves for plotting, preserving their extreme values."""

from typing import NamedTuple

import numpy as np

from fastac.results.configuration import Configuration
from fastac.results.rounding import zero_rounding_errors
from fastac.statistics import Statistic

BUCKET_COUNT = 500
_CHUNK_VALUES = 2**21


class DownsampledCurve(NamedTuple):
    iterations: np.ndarray  # [point]
    values: np.ndarray  # [seed, point]


def downsample_curve(
    configuration: Configuration, name: str, statistic: Statistic, is_log_scale: bool, smooth: int
) -> DownsampledCurve:
    """Keep the points of each bucket where `statistic` or any seed is lowest and highest.

    The curve `name` includes the finished seeds. If there are none, it includes the started seeds
    up to the iteration that all have reached, because a changing set of seeds would make it jump.
    Buckets grow geometrically if `is_log_scale`. Each window of `smooth` points is first averaged.
    """
    dataset, schedule = configuration[name], configuration.curves[name]
    finished = configuration.finished
    seeds = np.flatnonzero(finished if finished.any() else configuration.iterations_done)
    if not seeds.size:
        return DownsampledCurve(np.empty(0), np.empty((0, 0)))
    iterations_done = int(configuration.iterations_done[seeds].min())
    length = len(schedule) if finished.any() else -(-iterations_done // schedule.every)
    bucket_edges = (
        np.geomspace(1, length + 1, BUCKET_COUNT + 1) - 1
        if is_log_scale
        else np.linspace(0, length, BUCKET_COUNT + 1)
    )
    edges = (
        np.arange(length) if length <= 2 * BUCKET_COUNT else np.round(bucket_edges).astype(np.int64)
    )

    iterations, columns = [], []
    chunk_length = max(1, _CHUNK_VALUES // seeds.size // smooth) * smooth
    for start in range(0, length, chunk_length):
        stop = min(start + chunk_length, length)
        block = _average_windows(dataset[seeds, start:stop], smooth)
        if name == "expected_return":
            block = zero_rounding_errors(block, configuration.attributes)
        chunk_edges = np.unique(
            (edges[(start + smooth <= edges) & (edges < stop)] - start) // smooth
        )
        center = statistic(block, axis=0)
        kept_indices = np.unique(
            [
                *(0, len(center) - 1),
                *_find_extreme_indices(center, chunk_edges, np.argmin),
                *_find_extreme_indices(center, chunk_edges, np.argmax),
                *_find_extreme_indices(block.min(axis=0), chunk_edges, np.argmin),
                *_find_extreme_indices(block.max(axis=0), chunk_edges, np.argmax),
            ]
        )
        iterations.append(_average_windows(schedule[start:stop], smooth)[kept_indices])
        columns.append(block[:, kept_indices])
    return DownsampledCurve(np.concatenate(iterations), np.concatenate(columns, axis=1))


def _average_windows(values: np.ndarray, count: int) -> np.ndarray:
    """Average windows of `count` values along the last axis. The last one may be shorter."""
    if count == 1:
        return values
    starts = np.arange(0, values.shape[-1], count)
    return np.add.reduceat(values, starts, -1, float) / np.diff(starts, append=values.shape[-1])


def _find_extreme_indices(
    values: np.ndarray, edges: np.ndarray, arg_extreme: Statistic
) -> list[int]:
    starts, stops = [0, *edges.tolist()], [*edges.tolist(), len(values)]
    return [
        start + int(arg_extreme(values[start:stop]))
        for start, stop in zip(starts, stops, strict=True)
    ]
