"""Solve one Kernel PCA trial, refining until the estimated error is within the tolerance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fgsweep.cleaning.channel_filter import remove_modes
from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.interface import Cleaned
from fgsweep.cleaning.kpca.components import Components, ConvergenceCriteria, find_components
from fgsweep.cleaning.kpca.kernels import Polynomial, Rbf, Sigmoid, compute_linear_gain
from fgsweep.cleaning.kpca.low_rank import Points
from fgsweep.cleaning.kpca.parameters import INITIAL, RefinementLevel, SolverParameters, select_refinement_levels
from fgsweep.cleaning.kpca.pixel_matrix import PixelMatrix
from fgsweep.cleaning.kpca.preimage import KernelFilter
from fgsweep.cleaning.kpca.preimage_estimate import PREIMAGE_LEVEL_COUNT, PreimageEstimate
from fgsweep.core.arrays import FloatArray
from fgsweep.core.threads import limit_blas_threads
from fgsweep.errors import CleaningError

MAX_RANGE = 1e20
"""Limit on k(Z, Z) / α. It can exceed float64's 16 digits because the large entries are confined to few pixels."""
PEAK_NONLINEARITY = 0.3
"""The k′ |e|² above which a pixel is too bright for the expansion in e."""


def solve_kernel_pca(cube: Cube, parameters: SolverParameters, levels: Sequence[RefinementLevel] = ()) -> Cleaned:
    """Clean `cube`, or raise `CleaningError`. `levels` overrides the default sequence of refinement levels."""
    with limit_blas_threads():
        return _KernelPCASolver(cube, parameters).solve_trial(levels)


class _KernelPCASolver:
    def __init__(self, cube: Cube, parameters: SolverParameters) -> None:
        self.cube, self.parameters, self.kernel = cube, parameters, parameters.kernel
        self.hint = parameters.hint
        self._ill_conditioned_message = (
            f"k(Z, Z) is too high in rank or too ill-conditioned. {self.hint}, or raise alpha or tolerance."
        )

    def solve_trial(self, levels: Sequence[RefinementLevel]) -> Cleaned:
        parameters, tolerance = self.parameters, self.parameters.tolerance
        use_float64 = self._needs_float64()
        if self._get_pixel_matrix(use_float64).norm ** 2 <= 1e-26 * self.cube.pixel_count * self.cube.eigenvalues[0]:
            # Only rounding error is left, so every kernel matrix is constant.
            return replace(remove_modes(self.cube, self.cube.axes[:, : parameters.pre_clean]), error=0.0)
        squares = self._get_pixel_matrix(use_float64).squares
        self._require_range(squares, 1e30)
        # |x − y|² is a difference of dot products.
        use_float64 = use_float64 or (
            isinstance(self.kernel, Rbf) and self.kernel.gamma * float(squares.max()) > 2e5 * tolerance
        )

        # A mode missing from the approximation is provably negligible only if the kernel varies slowly.
        is_steep = compute_linear_gain(self.kernel) * squares.max() > 30

        components: Components | None = None
        error = np.inf
        sensitivities: FloatArray = np.zeros(parameters.modes)
        for level in levels or self._select_levels(self._get_pixel_matrix(use_float64)):
            if components and (
                components.lost > level.max_lost_fraction * parameters.modes
                or error > level.max_error_ratio * tolerance
                or not level.relative_gaps[0] <= components.relative_gap <= level.relative_gaps[1]
                or components.localisation < level.min_localisation
            ):
                continue
            matrix = self._get_pixel_matrix(use_float64 or level.float64)
            criteria = ConvergenceCriteria(parameters.modes, parameters.alpha, tolerance, sensitivities)
            components = find_components(matrix, self.kernel, level, criteria, components)
            if parameters.preimage == "published":
                matrix = self._get_pixel_matrix(use_float64=True)  # its last step multiplies rounding errors by about N
            estimate = self._estimate_preimage(matrix, components)
            rounding, error = estimate.estimate_rounding_error(matrix.pixels.dtype), estimate.error
            if error <= tolerance and estimate.ridge.definite and not (components.lost and is_steep):
                self._require_positive(components.ritz.values[: parameters.modes])
                return self._build_result(matrix, estimate, error)
            is_preimage_limited = estimate.preimage_error > (
                tolerance if estimate.components_error < tolerance else 10 * tolerance
            )
            if components.tied or (is_preimage_limited and components.angles.max() < 0.01):
                break  # better eigenvectors would not help
            sensitivities, use_float64 = estimate.sensitivities, use_float64 or rounding > tolerance / 10
        assert components is not None
        raise self._build_tolerance_error(components, estimate, error)

    def _get_pixel_matrix(self, use_float64: bool) -> PixelMatrix:
        pre_clean, dtype = self.parameters.pre_clean, np.float64 if use_float64 else np.float32
        return self.cube.shared(("pixel matrix", pre_clean, dtype), lambda: PixelMatrix(self.cube, pre_clean, dtype))

    def _needs_float64(self) -> bool:
        """Return whether float32 rounding of the strong components would exceed the tolerance on the faint ones."""
        variances = self.cube.eigenvalues[self.parameters.pre_clean :]
        faint = variances[min(self.parameters.modes, len(variances) - 1) :].sum()
        lost = 1e-6 * variances[0] > self.parameters.tolerance * faint
        return bool(lost or not 1e-16 < variances[0] < 1e16)

    def _select_levels(self, matrix: PixelMatrix) -> Sequence[RefinementLevel]:
        faint = matrix.get_split(INITIAL.strong).faint_squares
        floor = max(2 * float(faint.mean()), PEAK_NONLINEARITY / (compute_linear_gain(self.kernel) or 1e-100))
        has_many_peaks = bool(np.count_nonzero(faint > floor) > INITIAL.outlier_count)
        # A second component with little excess variance consists of HI peaks, which stay in e.
        strong = 2 if matrix.powers[1:2].sum() > 3 * matrix.powers[2:3].sum() else 1
        return select_refinement_levels(matrix.count, self.parameters.modes, has_many_peaks, strong)

    def _estimate_preimage(self, matrix: PixelMatrix, components: Components) -> PreimageEstimate:
        """Compute the pre-image at the lowest rank whose error is small, or is dominated by the eigenvectors' error."""
        parameters, z = self.parameters, Points.from_coordinates(components.compute_coordinates(matrix))
        self._require_range(z.squares * np.sqrt(matrix.weights), parameters.alpha * MAX_RANGE)
        for level_index in range(PREIMAGE_LEVEL_COUNT):
            try:
                estimate = PreimageEstimate(matrix, self.kernel, parameters, components, z, level_index)
            except np.linalg.LinAlgError:
                raise CleaningError(f"The pre-image cannot be found: {self._ill_conditioned_message}") from None
            if (eigenvalue := estimate.find_negative_eigenvalue()) is not None:
                raise self._build_indefinite_error(eigenvalue)
            is_eigenvector_limited = components.angles[0] > 0.1 and estimate.components_error > parameters.tolerance
            is_accurate = estimate.preimage_error <= parameters.tolerance / 2 or estimate.error <= parameters.tolerance
            if is_eigenvector_limited or is_accurate:
                break
        return estimate

    def _build_result(self, matrix: PixelMatrix, estimate: PreimageEstimate, error: float) -> Cleaned:
        factored = (
            matrix.pixels.dtype == np.float32
            or estimate.estimate_rounding_error(np.float32) < self.parameters.tolerance / 10
        )
        kernel_filter = KernelFilter(
            self.cube, self.parameters.pre_clean, estimate.low_rank_filter, estimate.kept, factored
        )
        return Cleaned(kernel_filter.assemble_cube(matrix.pixels, estimate.spectra), kernel_filter, max(error, 2e-7))

    def _require_range(self, squares: FloatArray, limit: float) -> None:
        """Raise if a polynomial kernel exceeds `limit`. The other kernels are bounded."""
        if isinstance(kernel := self.kernel, Polynomial):
            decades = kernel.degree * np.log10(kernel.gamma * squares.max() + abs(kernel.coef0) + 1e-300)
            if decades > np.log10(limit):
                raise CleaningError(
                    f"The polynomial kernel reaches 1e{decades:.0f} on this cube, so alpha {self.parameters.alpha:g} "
                    f"is lost to rounding. {self.hint}, lower degree, or raise pre_clean."
                )

    def _require_positive(self, values: FloatArray) -> None:
        """Raise on a negative eigenvalue, as scikit-learn does: the zero eigenvalue from centring would outrank it."""
        if values[-1] < min(-1e-5 * values[0], -1e-10):
            raise CleaningError(
                f"The centred kernel matrix has only {np.count_nonzero(values > 1e-10)} positive eigenvalues, too few "
                f"for modes {self.parameters.modes}. {self.hint}, or lower modes."
            )

    def _build_indefinite_error(self, eigenvalue: float) -> CleaningError:
        hint = f"{self.hint}, or raise alpha or pre_clean."
        if isinstance(self.kernel, Sigmoid | Polynomial) and self.kernel.coef0 < 0:
            hint = f"coef0 {self.kernel.coef0:g} makes the kernel indefinite at every γ. Raise coef0 to 0 or more."
        return CleaningError(
            f"The pre-image has no solution: k(Z, Z) + alpha is not positive definite (k(Z, Z) has an eigenvalue of "
            f"{eigenvalue:.3g}, and alpha is {self.parameters.alpha:g}). {hint}"
        )

    def _build_tolerance_error(self, components: Components, estimate: PreimageEstimate, error: float) -> CleaningError:
        if not estimate.ridge.definite:
            return self._build_indefinite_error(estimate.ridge.lowest)
        cause = self._ill_conditioned_message
        if estimate.preimage_error < self.parameters.tolerance / 2 or components.tied or components.angles.max() > 0.01:
            cause = (
                f"component {self.parameters.modes} cannot be separated from its neighbours, whose eigenvalues "
                f"are nearly the same. {self.hint}, change modes, or raise tolerance."
            )
        return CleaningError(
            f"The estimated error is {error:.2g}, over the tolerance of {self.parameters.tolerance:g}: {cause}"
        )
