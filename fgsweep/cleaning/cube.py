"""The input of a cleaner: a cube viewed as a matrix of N observed pixels by d observed channels."""

import threading
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fgsweep.cleaning.labels import read_labels
from fgsweep.cleaning.validation import (
    convert_to_float_array,
    validate_cube_values,
    validate_frequencies,
    validate_weights,
)
from fgsweep.core.arrays import BoolArray, FloatArray
from fgsweep.core.threads import split_rows, sum_blocks
from fgsweep.errors import InputError

MAX_CHANNELS = 16_384
"""At this limit the channel covariance occupies 2 GB."""
MAX_VALUE_MK = 1e15
"""Above any sky temperature, and small enough that its square fits in float32."""


class Cube:
    """A data cube with its weights, and a cache of results that several cleaners can share.

    A voxel is unobserved if it is NaN or has zero weight. N is the number of pixels with any observed voxel, and d the
    number of such channels. The input arrays are never modified.

    Parameters
    ----------
    values : array_like
        Temperatures in mK, shape (x, y, frequency).
    weights : array_like, optional
        Relative inverse variances, shape (x, y, frequency) or (x, y).
    frequencies_mhz : array_like, optional
        Channel centres, shape (frequency,). The default is the frequency coordinate of an xarray `values`.

    Attributes
    ----------
    values : numpy.ndarray
        The float64 data, including the channel means, with NaN in unobserved voxels.
    weights : numpy.ndarray or None
        Pixel weights with mean 1, shape (N,). None if they are all equal.
    frequencies_mhz : numpy.ndarray or None
        Channel centres, shape (frequency,).

    Raises
    ------
    InputError
        If an array has an invalid shape, unit or value, or fewer than 2 pixels or channels are observed.
    """

    def __init__(
        self, values: ArrayLike, weights: ArrayLike | None = None, frequencies_mhz: ArrayLike | None = None
    ) -> None:
        self.values = validate_cube_values(values)
        x, y, f = self.values.shape
        self.shape = (x, y, f)
        _validate_size(x * y, f, "")
        self.labels = read_labels(values)
        if frequencies_mhz is None and self.labels is not None:
            frequencies_mhz = self.labels.get_frequencies_mhz()
        self.frequencies_mhz = None if frequencies_mhz is None else validate_frequencies(frequencies_mhz, f)
        self.voxel_weights = voxel_weights = None if weights is None else validate_weights(weights, self.shape)
        if voxel_weights is not None and not voxel_weights.all():
            self.values = np.where(voxel_weights > 0, self.values, np.nan)

        self._channel_sums = _sum_columns(self.values.reshape(-1, f), None)
        self._unobserved = None if np.isfinite(self._channel_sums).all() else _find_unobserved(self.values)
        unobserved = self._unobserved
        self.good_pixels: BoolArray = (
            np.ones((x, y), bool) if unobserved is None else np.asarray(~unobserved.all(axis=2))
        )
        self.good_channels: BoolArray = (
            np.ones(f, bool) if unobserved is None else np.asarray(~unobserved.all(axis=(0, 1)))
        )
        self.pixel_count, self.channel_count = int(self.good_pixels.sum()), int(self.good_channels.sum())
        _validate_size(self.pixel_count, self.channel_count, "observed ")
        self.weights = None if voxel_weights is None else self._compute_pixel_weights(voxel_weights)
        self._cache = dict[Hashable, Any]()
        self._lock = threading.RLock()

    def shared[Shared](self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        """Compute a value once for all trials on this cube.

        Parameters
        ----------
        key : hashable
            The cache key. Include every setting that the value depends on.
        make : callable
            Called without arguments if `key` is not in the cache.

        Returns
        -------
        object
            The cached return value of `make`.
        """
        with self._lock:
            if key not in self._cache:
                self._cache[key] = make()
            value: Shared = self._cache[key]
            return value

    def get_shared_for[Shared](self, component: FloatArray, key: Hashable, make: Callable[[], Shared]) -> Shared:
        """Cache `make()` under `key` and the identity of `component`, until `component` is garbage-collected."""
        with self._lock:
            if (entry := (id(component), key)) not in self._cache:
                weakref.finalize(component, _evict_cache_entry, weakref.ref(self), entry)
            return self.shared(entry, make)

    @cached_property
    def centred(self) -> FloatArray:
        """The data with missing voxels imputed and weighted channel means removed, shape (N, d), float64."""
        matrix, means = self.get_matrix_and_means()
        return matrix - means

    def centre(self, part: FloatArray) -> FloatArray:
        """Convert a component of the data to a centred matrix, as `centred` does for the data.

        Parameters
        ----------
        part : numpy.ndarray
            An additive component of the data, such as its noise, shape (x, y, frequency).

        Returns
        -------
        numpy.ndarray
            Shape (N, d), float64.

        Raises
        ------
        InputError
            If `part` does not have the cube's shape.
        """
        if part is self.values:
            return self.centred
        return self.get_shared_for(
            part, "centred", lambda: np.subtract(*self.get_matrix_and_means(part), dtype=np.float64)
        )

    def get_matrix_and_means(self, component: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the imputed (N, d) matrix of the data, or of `component`, and its weighted channel means."""
        if component is None:
            return self._matrix_and_means
        if np.shape(component) != self.shape:
            raise InputError(f"The component has shape {np.shape(component)}. Expected the cube's shape, {self.shape}.")
        matrix = self.select_observed(
            component
            if getattr(component, "dtype", None) == np.float32
            else convert_to_float_array(component, "The component")
        )
        if self._imputer is not None:
            matrix = self._imputer(np.asarray(matrix, np.float64))
        return matrix, _sum_columns(matrix, self.weights) / len(matrix)

    def subtract_means(self, matrix: FloatArray) -> FloatArray:
        """Subtract each column's weighted mean from an (N, m) matrix in place, and return the matrix."""
        matrix -= (_sum_columns(matrix, self.weights) / len(matrix)).astype(matrix.dtype)
        return matrix

    @cached_property
    def covariance(self) -> FloatArray:
        """The weighted channel covariance, shape (d, d), in mK²."""
        matrix, means = self.get_matrix_and_means()

        def compute_block_scatter(rows: slice) -> FloatArray:
            block = matrix[rows] - means
            if self.weights is not None:
                block *= np.sqrt(self.weights[rows, None])
            with np.errstate(over="ignore", invalid="ignore"):
                return np.asarray(block.T @ block)

        covariance: FloatArray = sum_blocks(compute_block_scatter, split_rows(*matrix.shape)) / len(matrix)
        if not covariance.diagonal().max() < MAX_VALUE_MK**2:
            raise InputError(
                f"The cube reaches {np.abs(matrix).max():.3g} mK, above the limit of {MAX_VALUE_MK:g}. "
                "Check its unit, and mark unobserved voxels with NaN."
            )
        return covariance

    @property
    def eigenvalues(self) -> FloatArray:
        """The covariance's non-negative eigenvalues in descending order, shape (d,)."""
        return self._eigenpairs[0]

    @property
    def axes(self) -> FloatArray:
        """The covariance's eigenvectors as columns, in the order of `eigenvalues`, shape (d, d)."""
        return self._eigenpairs[1]

    @cached_property
    def channel_positions(self) -> FloatArray:
        """The observed channels' frequencies scaled to 0–1 over the band, shape (d,). Evenly spaced if unknown."""
        frequencies = np.arange(float(self.shape[2])) if self.frequencies_mhz is None else self.frequencies_mhz
        offsets: FloatArray = frequencies[self.good_channels] - frequencies.min()
        return offsets / (float(np.ptp(frequencies)) or 1)

    def restore(self, matrix: FloatArray) -> FloatArray:
        """Convert a matrix of observed pixels by observed channels to a cube.

        Parameters
        ----------
        matrix : numpy.ndarray
            Shape (N, d).

        Returns
        -------
        numpy.ndarray
            Shape (x, y, frequency), with the dtype of `matrix` and NaN in unobserved voxels.
        """
        if self._unobserved is None:
            return matrix.reshape(self.shape)
        cube = np.empty(self.shape, matrix.dtype)
        if self.channel_count < self.shape[2]:
            # Gathering is faster than scattering. An unobserved channel repeats a neighbour until it is set to NaN.
            matrix = matrix.take(np.cumsum(self.good_channels) - 1, axis=1, mode="wrap")
        cube[self.good_pixels] = matrix
        cube[self._unobserved] = np.nan
        return cube

    @cached_property
    def _eigenpairs(self) -> tuple[FloatArray, FloatArray]:
        values, vectors = np.linalg.eigh(self.covariance)
        return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])

    @cached_property
    def _matrix_and_means(self) -> tuple[FloatArray, FloatArray]:
        if self._unobserved is None and self.weights is None:
            return self.select_observed(self.values), self._channel_sums / self.pixel_count
        return self.get_matrix_and_means(self.values)

    @cached_property
    def _imputer(self) -> Callable[[FloatArray], FloatArray] | None:
        if self._unobserved is None or not (missing := self.select_observed(self._unobserved)).any():
            return None
        from fgsweep.cleaning.imputation import fit_imputer

        return fit_imputer(self.select_observed(self.values), missing, self.weights)

    def select_observed(self, cube: Any) -> Any:
        """Return the observed pixels and channels of an (x, y, frequency) array, shape (N, d)."""
        matrix = np.asarray(cube).reshape(-1, self.shape[2])
        if self.pixel_count < len(matrix):
            matrix = matrix[self.good_pixels.ravel()]
        return matrix if self.channel_count == self.shape[2] else matrix.compress(self.good_channels, axis=1)

    def _compute_pixel_weights(self, voxel_weights: FloatArray) -> FloatArray | None:
        channel_mask = self.good_channels if voxel_weights.shape[2] > 1 else np.True_
        weights: FloatArray = voxel_weights.mean(axis=2, where=channel_mask)[self.good_pixels]
        return None if np.ptp(weights) <= 1e-12 * weights.max() else weights / weights.mean()


def convert_to_cube(
    cube: ArrayLike | Cube, weights: ArrayLike | None, frequencies_mhz: ArrayLike | None = None
) -> Cube:
    """Return `cube` if it is a `Cube`, and otherwise build one from the arrays."""
    if not isinstance(cube, Cube):
        return Cube(cube, weights, frequencies_mhz)
    if weights is not None or frequencies_mhz is not None:
        raise InputError("`weights` and `frequencies_mhz` cannot be combined with a Cube. Pass them to Cube(...).")
    return cube


def _evict_cache_entry(cube: weakref.ref[Cube], entry: Hashable) -> None:
    if (live_cube := cube()) is not None:
        live_cube._cache.pop(entry, None)


def _sum_columns(matrix: FloatArray, weights: FloatArray | None) -> FloatArray:
    factors = np.ones(len(matrix)) if weights is None else weights

    def sum_block(rows: slice) -> FloatArray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(factors[rows] @ matrix[rows])

    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(sum_blocks(sum_block, split_rows(*matrix.shape)))


def _find_unobserved(values: FloatArray) -> BoolArray:
    if (is_out_of_range := np.abs(values) > MAX_VALUE_MK).any():
        first_index = tuple(map(int, np.unravel_index(is_out_of_range.argmax(), is_out_of_range.shape)))
        raise InputError(
            f"The cube contains {values[first_index]:g} at {first_index}. "
            f"Values must be finite and under {MAX_VALUE_MK:g} mK: mark unobserved voxels with NaN."
        )
    return np.isnan(values)


def _validate_size(pixel_count: int, channel_count: int, qualifier: str) -> None:
    if pixel_count < 2 or channel_count < 2:
        raise InputError(
            f"The cube has {pixel_count} {qualifier}pixels and {channel_count} {qualifier}channels. "
            "Cleaning needs at least 2 of each."
        )
    if channel_count > MAX_CHANNELS:
        raise InputError(
            f"The cube has {channel_count} channels, above the limit of {MAX_CHANNELS}. "
            "Check that frequency is the last axis, or average neighbouring channels."
        )
