"""Priority sampling of pixels: the brightest are always included, and the rest are drawn and reweighted."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fgsweep.core.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """`Σ multiplicity × f[pixels]` is an unbiased estimate of the sum of f over all pixels."""

    pixels: IntArray
    multiplicity: FloatArray


def draw_priority_sample(score: FloatArray, size: int, stream: int = 0) -> WeightedSample:
    """Draw pixels in proportion to a positive score, without replacement (Duffield, Lund & Thorup 2007).

    The draw depends only on the arguments. Validation uses a different `stream` from the fit.
    """
    if size >= len(score):
        return WeightedSample(np.arange(len(score)), np.ones(len(score)))
    priority = score * _draw_sampling_priorities(len(score), stream)
    order = np.argpartition(priority, -size - 1)
    pixels = np.sort(order[-size:])
    return WeightedSample(pixels, np.maximum(priority[order[-size - 1]] / score[pixels], 1))


def draw_probes(score: FloatArray, size: int) -> WeightedSample:
    """Draw candidates for landmarks, which always include the `size // 8` highest scores.

    A steep kernel needs each bright pixel as a landmark, even if one far brighter pixel takes most of the score.
    """
    score = score.copy()
    score[find_top_indices(score, max(size // 8, 1))] = np.inf
    return draw_priority_sample(score, size)


def find_top_indices(score: FloatArray, count: int) -> IntArray:
    """Return the sorted indices of the `count` highest scores, or every index if there are fewer."""
    return np.sort(np.argpartition(score, -min(count, len(score)))[-count:])


def compute_outlier_score(squares: FloatArray) -> FloatArray:
    """Return a sampling score that divides the draws equally among all pixels, the tail and the extreme tail."""
    tail = np.square(squares / (squares.max() or 1))
    extreme_tail = np.square(np.square(tail + 1e-30))
    return 1 + normalise_mean(tail) + normalise_mean(extreme_tail)


def normalise_mean(values: FloatArray) -> FloatArray:
    """Scale non-negative values to a mean of 1."""
    return values * (1 / (float(values.mean()) or 1))


@lru_cache(maxsize=8)
def _draw_sampling_priorities(pixels: int, stream: int) -> FloatArray:
    return 1 / (1 - np.random.default_rng(stream).random(pixels))
