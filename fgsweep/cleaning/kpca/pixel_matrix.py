"""The pre-cleaned pixel matrix, and the cached quantities that do not depend on the kernel's settings."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fgsweep.cleaning.channel_filter import project_out_modes
from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.kpca.linear_algebra import allocate_by_channel, expand_spectra, split_pixels
from fgsweep.cleaning.kpca.low_rank import Points
from fgsweep.cleaning.kpca.sampling import WeightedSample, compute_outlier_score, draw_priority_sample
from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import map_blocks

COMPONENT_STEP = 20
"""Principal components are computed in blocks of this size."""
SKETCH_AXES = 4
MAX_CACHED_ROWS = 256
VALIDATION_CHUNK = 1024
"""Pixels in a block of validation rows that fits in the L2 cache."""


@dataclass(frozen=True, eq=False)
class PixelSubset:
    """A sample of pixels with their spectra and, for a small sample, their dot products with every pixel."""

    sample: WeightedSample
    spectra: FloatArray
    all_dots: list[FloatArray] | None = None
    """Shape (rows, pixels of the chunk), for each of `split_pixels(N, VALIDATION_CHUNK)`."""


def pre_clean_pixels(cube: Cube, modes: int, dtype: DTypeLike, part: FloatArray | None = None) -> FloatArray:
    """Remove `modes` principal components from the data, or from `part` of it. The result is column-major (N, d)."""
    return project_out_modes(cube, cube.axes[:, :modes], part, partial(allocate_by_channel, dtype=dtype))


class ComponentSplit:
    """Decomposition of each pixel x into its leading principal components u and the faint remainder e."""

    def __init__(self, matrix: PixelMatrix, strong: int) -> None:
        u = Points.from_coordinates(matrix.get_components(strong).astype(np.float64))
        self.strong = Points(u.coordinates, matrix.squares)
        """u, with the whole pixel's |x|²."""
        self.strong_axes = np.ascontiguousarray(matrix.axes[:, :strong])
        self.faint_axes, self.faint_powers = matrix.axes[:, strong:], matrix.powers[strong:]
        self.faint_squares = np.maximum(matrix.squares - u.squares, 0)
        """|e|²."""
        self.mean_square_dot = float(np.sum((self.faint_powers / matrix.count) ** 2))
        """The mean of (e·e′)² over pairs of pixels."""
        mean_square = float(self.faint_powers.sum()) / matrix.count
        self.spread = self.faint_squares * (self.mean_square_dot**0.5 / (mean_square or 1))
        """q ∝ |e|², shape (N,)."""
        self.score = compute_outlier_score(matrix.squares) + compute_outlier_score(self.faint_squares) / 2
        self._pixels = matrix.pixels

    def compute_faint_part(self, pixels: slice | IntArray) -> FloatArray:
        """Return e at `pixels`, shape (pixels, d)."""
        u, dtype = self.strong.coordinates[:, pixels], self._pixels.dtype
        coordinates: FloatArray = u.T.astype(dtype)
        axes: FloatArray = self.strong_axes.T.astype(dtype)
        faint_part: FloatArray = self._pixels[pixels] - coordinates @ axes
        return faint_part


class PixelMatrix:
    """X, the cube after the pre-clean: `pixels` of shape (N, d), still in channels."""

    def __init__(self, cube: Cube, pre_clean: int, dtype: DTypeLike) -> None:
        self.pixels = pre_clean_pixels(cube, pre_clean, dtype)
        self.count = len(self.pixels)
        self.axes = cube.axes[:, pre_clean:]
        self.powers = cube.eigenvalues[pre_clean:] * self.count
        """Σ w u² along each of `axes`."""
        self.weighted = cube.weights is not None
        self.weights = np.ones(self.count) if cube.weights is None else cube.weights
        self.sqrt_weights = np.sqrt(self.weights)
        parts = map_blocks(self._compute_squares, split_pixels(self.count))
        self.squares: FloatArray = np.concatenate(parts, dtype=np.float64)
        self.norm = float(np.sqrt(self.squares.sum()))
        self._cache = dict[Hashable, Any]()

    def _compute_squares(self, rows: slice) -> FloatArray:
        block: FloatArray = self.pixels[rows]
        return np.asarray(np.einsum("nd,nd->n", block, block))

    def get_sqrt_weights(self, dtype: DTypeLike) -> FloatArray:
        """Return √w in the precision `dtype`."""
        return self.get_cached(("root", np.dtype(dtype)), lambda: self.sqrt_weights.astype(dtype))

    def scale_by_weights(self, vectors: FloatArray) -> FloatArray:
        """Return `vectors @ W^½`, in the precision of `vectors`."""
        return vectors * self.get_sqrt_weights(vectors.dtype) if self.weighted else vectors

    def centre_rows(self, vectors: FloatArray) -> FloatArray:
        """Project √w out of each row, in place."""
        vectors -= self.scale_by_weights((vectors @ self.get_sqrt_weights(vectors.dtype))[:, None] / self.count)
        return vectors

    def centre_sample(self, values: FloatArray, sample: WeightedSample) -> FloatArray:
        """Subtract from each row of unweighted `values` the weighted mean that `sample` estimates."""
        weights = sample.multiplicity * self.weights[sample.pixels]
        means: FloatArray = values @ weights / weights.sum()
        return values - means[:, None]

    def emphasise_low_weights(self, errors: FloatArray) -> FloatArray:
        """Scale errors of V to their effect on Z = W^−½ V √λ, where that is larger."""
        return errors / np.minimum(self.sqrt_weights, 1) if self.weighted else errors

    def get_components(self, count: int) -> FloatArray:
        """Return the first `count` principal components, shape (count, N), or all of them if there are fewer."""
        computed_count = min(-(-count // COMPONENT_STEP) * COMPONENT_STEP, self.axes.shape[1])
        return self.get_cached(
            ("components", computed_count), lambda: expand_spectra(self.axes[:, :computed_count].T, self.pixels)
        )[:count]

    def get_split(self, strong: int) -> ComponentSplit:
        return self.get_cached(("split", strong), lambda: ComponentSplit(self, strong))

    def get_probes(self, strong: int, size: int) -> PixelSubset:
        """Return the candidate pixels for landmarks, at which residuals are also sampled."""
        return self.get_cached(
            ("probes", strong, size),
            lambda: self.select_pixels(draw_priority_sample(self.get_split(strong).score, size)),
        )

    def get_validation_rows(self, strong: int, size: int) -> PixelSubset:
        """Return the pixels whose exact kernel rows validate the approximation."""

        def compute() -> PixelSubset:
            rows = self.select_pixels(
                draw_priority_sample(self.get_split(strong).score * np.maximum(self.sqrt_weights, 1), size, stream=1)
            )
            if size > MAX_CACHED_ROWS:
                return rows
            # One allocation gets huge pages, whereas one per chunk would take a page fault for every 4 kB.
            chunks = split_pixels(self.count, VALIDATION_CHUNK)
            dots = np.empty((len(chunks), len(rows.spectra), chunks[0].stop), self.pixels.dtype)

            def fill_chunk(index: int) -> FloatArray:
                others = self.pixels[chunks[index]]
                chunk: FloatArray = dots[index, :, : len(others)]
                np.matmul(rows.spectra, others.T, out=chunk)
                return chunk

            return replace(rows, all_dots=map_blocks(fill_chunk, range(len(chunks))))

        return self.get_cached(("validation_rows", strong, size), compute)

    def select_pixels(self, sample: WeightedSample) -> PixelSubset:
        return PixelSubset(sample, self.pixels[sample.pixels])

    @cached_property
    def sketch(self) -> tuple[FloatArray, FloatArray]:
        """Ω (k, d) and Ω Xᵀ (k, N). |Ω c| estimates |c|: Ω is the leading axes and random mixtures of the rest."""
        rest = self.axes[:, SKETCH_AXES:].T
        mixtures = np.random.default_rng(0).choice([-1, 1], (SKETCH_AXES, len(rest))) @ rest / SKETCH_AXES**0.5
        sketch = np.vstack([self.get_components(SKETCH_AXES), expand_spectra(mixtures, self.pixels)])
        return np.vstack([self.axes[:, :SKETCH_AXES].T, mixtures]), sketch

    @cached_property
    def weighted_sketch(self) -> FloatArray:
        """Ω Xᵀ W in float64, shape (k, N)."""
        return np.asarray(self.sketch[1] * self.weights)

    def get_cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value cached under `key`, computing it on first use."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: Value = self._cache[key]
        return value
