"""The kernel principal components Z at one refinement level, and their errors estimated from exact rows of K."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fgsweep.cleaning.kpca.corrections import build_corrected_product, multiply_exact
from fgsweep.cleaning.kpca.eigensolver import Operator, RitzPairs, solve_davidson, solve_dense
from fgsweep.cleaning.kpca.kernel_approximation import KernelApproximation
from fgsweep.cleaning.kpca.kernels import Kernel, compute_linear_gain
from fgsweep.cleaning.kpca.linear_algebra import compute_row_norms, split_pixels
from fgsweep.cleaning.kpca.operators import ExpandedOperator, FactoredOperator, Product
from fgsweep.cleaning.kpca.parameters import RefinementLevel
from fgsweep.cleaning.kpca.pixel_matrix import VALIDATION_CHUNK, PixelMatrix, PixelSubset
from fgsweep.cleaning.kpca.preconditioner import Preconditioner
from fgsweep.cleaning.kpca.sampling import WeightedSample
from fgsweep.core.arrays import FloatArray
from fgsweep.core.threads import sum_blocks

SAFE_ERROR_RATIO = 0.75
"""A preliminary error estimate below this fraction of the tolerance needs no further validation rows."""
MAX_NONLINEAR_RATIO = 3
"""A last eigenvalue above the linear kernel's raises the cutoffs by up to this factor.

Beyond it, the pre-image becomes more sensitive as fast as the eigenvalue grows.
"""


@dataclass(frozen=True, eq=False)
class Components:
    """The eigenpairs and their estimated errors."""

    ritz: RitzPairs
    angles: FloatArray
    """The estimated error of each unit eigenvector, shape (modes,)."""
    eigenvalue_bounds: FloatArray
    """Upper bounds of the eigenvalues, shape (modes,)."""
    validation_rows: WeightedSample
    discrepancy: FloatArray
    """(K − λ) v at the validation rows, shape (modes, rows)."""
    lost: int
    """Number of modes that an eigenvector omitted from the approximation could displace."""
    approximation: KernelApproximation | None = None
    """The approximation that they were computed from, if it was not only a preconditioner."""

    @property
    def relative_gap(self) -> float:
        """The difference between the last mode's eigenvalue and the next, as a fraction of the former."""
        return float(self.ritz.gaps[-1, 0] / max(abs(self.ritz.values[self.ritz.modes - 1]), 1e-100))

    @property
    def localisation(self) -> float:
        """The largest fraction of the last mode's squared norm that lies in one pixel."""
        return float(np.square(self.ritz.vectors[self.ritz.modes - 1]).max())

    @property
    def tied(self) -> bool:
        """Whether the last mode and the next have one eigenvalue, to float64's precision."""
        last, ritz = self.ritz.modes - 1, self.ritz
        return bool(
            max(ritz.residual_norms[last], abs(self.discrepancy).max(), ritz.gaps[last, 0]) < 1e-10 * ritz.values[last]
        )

    @property
    def last_gap_factor(self) -> float:
        """The factor by which the last eigenvector's error grows if rotation towards the previous one counts."""
        values, last = self.ritz.values, self.ritz.modes - 1
        above = max(values[last - 1] - values[last], 1e-15 * abs(values[0]), 1e-100) if last else np.inf
        return float(1 + self.ritz.gaps[last, -1] / above)

    def compute_coordinates(self, matrix: PixelMatrix) -> FloatArray:
        """Return Zᵀ, shape (modes, N). As in scikit-learn, an eigenvalue below 1e-12 of the first is zero."""
        values = self.ritz.values[: self.ritz.modes]
        values = np.where(values > 1e-12 * abs(values[0]), values, 0)
        return self.ritz.vectors[: self.ritz.modes] * np.sqrt(values)[:, None] / matrix.sqrt_weights


@dataclass(frozen=True)
class ConvergenceCriteria:
    """The accuracy required of the eigensolver."""

    modes: int
    alpha: float
    tolerance: float
    sensitivities: FloatArray
    """From the previous level, or zeros."""

    def estimate_costs(self, matrix: PixelMatrix, kernel: Kernel, ritz: RitzPairs) -> FloatArray:
        """Estimate the cube's error, in tolerances, for a unit error in each mode: shape (modes,).

        The cost of a mode is proportional to the fraction of it that the pre-image removes.
        """
        ridge_values = compute_linear_gain(kernel) * (abs(ritz.values) + ritz.residual_norms)[: self.modes]
        gains: FloatArray = ridge_values / (ridge_values + self.alpha)
        strong = matrix.get_components(2)
        # The strongest component of the cleaned cube is the third, or what the pre-image leaves of the first two.
        kept_powers = matrix.powers[:3].copy()
        kept_powers[: min(self.modes, 2)] *= (1 - gains[: min(len(kept_powers), 2)]) ** 2
        overlap_power = compute_row_norms(ritz.vectors[: self.modes] @ strong.T) ** 2 + kept_powers.max()
        rest = max(matrix.powers[self.modes :].sum(), 1e-6 * matrix.powers[-1], 1e-100)
        guess: FloatArray = gains * np.sqrt(overlap_power / rest)
        return np.asarray(np.maximum(guess, self.sensitivities) / self.tolerance)


def find_components(
    matrix: PixelMatrix,
    kernel: Kernel,
    level: RefinementLevel,
    criteria: ConvergenceCriteria,
    previous: Components | None,
) -> Components:
    """Solve the eigenproblem at `level`, starting from the `previous` level's vectors if there are any."""
    if level.product == "dense":
        return _build_exact_components(matrix, level, solve_dense(matrix, kernel, criteria.modes))
    approximation = previous.approximation if previous and level.reuse_approximation else None
    if approximation is None or approximation.matrix is not matrix:
        approximation = _build_approximation(matrix, kernel, level, criteria)
    preconditioner = Preconditioner(approximation, criteria.modes + level.preconditioner_rank)
    count, exact = criteria.modes + level.guard_count, level.product == "exact"
    vectors, coefficients = preconditioner.build_start_vectors(count)
    extra_vectors = preconditioner.build_extra_vectors(count)
    operator: Operator = (
        FactoredOperator(approximation, preconditioner, extra_vectors)
        if level.factored
        else ExpandedOperator(
            approximation, preconditioner, _build_product(approximation, level, criteria, previous), exact=exact
        )
    )
    if previous and (exact or not previous.lost) and not level.factored:
        replaced = 0 if exact else len(previous.ritz.vectors)
        vectors = np.vstack([previous.ritz.vectors, vectors[replaced:]], dtype=np.float64 if exact else vectors.dtype)
    ritz = solve_davidson(
        operator,
        np.vstack([operator.build_steps(vectors, coefficients), operator.build_steps(extra_vectors)]),
        costs=lambda ritz: criteria.estimate_costs(matrix, kernel, ritz) / level.convergence,
        modes=criteria.modes,
        guard_count=level.guard_count,
        max_steps=level.max_steps,
        max_stalled_steps=level.max_stalled_steps,
    )
    if exact:
        return _build_exact_components(matrix, level, ritz)

    # Few validation rows give a pessimistic estimate, and more rows cost less than a higher rank.
    costs = criteria.estimate_costs(matrix, kernel, ritz)
    for count in level.validation_row_counts:
        components = _validate_components(approximation, matrix.get_validation_rows(level.strong, count), ritz)
        error = np.linalg.norm(costs * components.angles)
        if components.lost or not SAFE_ERROR_RATIO < error < (level.validation_row_counts[-1] / count) ** 0.5:
            break
    return components


def _build_product(
    approximation: KernelApproximation,
    level: RefinementLevel,
    criteria: ConvergenceCriteria,
    previous: Components | None,
) -> Product:
    matrix = approximation.matrix
    if level.product == "exact":
        return partial(multiply_exact, matrix, approximation.kernel)
    if previous is None or level.product == "approximate":
        return approximation.multiply_vectors
    vectors = _select_mixing_vectors(previous, criteria) if level.product == "second_order" else previous.ritz.vectors
    return build_corrected_product(approximation, matrix.scale_by_weights(vectors), level)


def _select_mixing_vectors(components: Components, criteria: ConvergenceCriteria) -> FloatArray:
    """Return the modes that dominate the cube's error, and the guard vectors that the last mode may rotate into."""
    ritz, errors = components.ritz, components.angles * criteria.sensitivities
    is_significant = errors >= min(0.5 * criteria.tolerance / ritz.modes**0.5, errors.max())
    is_close = ritz.gaps[-1] < 10 * components.angles[-1] * ritz.gaps[-1, 0]
    return ritz.vectors[np.concatenate([is_significant, is_close])]


def _build_approximation(
    matrix: PixelMatrix, kernel: Kernel, level: RefinementLevel, criteria: ConvergenceCriteria
) -> KernelApproximation:
    # The unit of the cutoffs follows the weakest mode's eigenvalue λ. It is larger where the pre-image removes
    # little of that mode: there λ becomes k′λ, and is weighed against α.
    gain = compute_linear_gain(kernel)
    weakest = gain * float(matrix.powers[min(criteria.modes, len(matrix.powers) - 1)])
    accuracy = criteria.tolerance * level.convergence
    unit = accuracy * max(weakest, min(criteria.alpha / (gain or 1), 10 * weakest))

    def adjust_unit(smooth_eigenvalues: FloatArray) -> float:
        # By interlacing, the next eigenvalue of the uncentred f(UUᵀ) bounds λ from below.
        bound = float(smooth_eigenvalues[criteria.modes : criteria.modes + 1].sum())
        return max(unit, accuracy * min(bound, MAX_NONLINEAR_RATIO * weakest))

    probes = matrix.get_probes(level.strong, level.probes).sample
    squares = matrix.squares[probes.pixels]
    trace = float(abs(kernel.compute_value(squares.copy(), squares, squares)) @ probes.multiplicity)
    use_float32 = level.float32 and trace * 1e-7 < unit / 2
    dtype = matrix.pixels.dtype if use_float32 else np.float64
    return KernelApproximation(matrix, kernel, level, unit, dtype, adjust_unit)


def _validate_components(
    approximation: KernelApproximation, validation_rows: PixelSubset, ritz: RitzPairs
) -> Components:
    matrix, modes = approximation.matrix, ritz.modes
    rows = add_localised_pixels(matrix, validation_rows, ritz)
    residuals = ritz.evaluate_residuals(rows) / matrix.sqrt_weights[rows.sample.pixels]
    discrepancy = matrix.centre_sample(compute_exact_residuals(approximation, rows, ritz) - residuals, rows.sample)
    # The diagonal shows an error at any pixel, such as the few where a saturated kernel changes sign.
    diagonal_errors = abs(approximation.diagonal) * matrix.weights
    omitted = max(estimate_omitted_eigenvalue(approximation, rows), float(diagonal_errors.max()))
    # A truncated approximation has localised errors, which the validation rows may miss.
    modelling = estimate_angle_errors(matrix, rows.sample, ritz, discrepancy) * (5 if approximation.truncated else 1)
    angles = np.minimum(np.hypot(ritz.angles, modelling), 1)
    lost = ritz.values[:modes] < 2 * omitted
    angles[lost] = 1
    discrepancy += residuals
    eigenvalue_bounds = _bound_eigenvalues(ritz) + omitted + lost * diagonal_errors.sum()
    return Components(ritz, angles, eigenvalue_bounds, rows.sample, discrepancy, int(lost.sum()), approximation)


def _build_exact_components(matrix: PixelMatrix, level: RefinementLevel, ritz: RitzPairs) -> Components:
    rows = matrix.get_probes(level.strong, level.validation_row_counts[0])
    sample = rows.sample
    discrepancy = ritz.evaluate_residuals(rows) / matrix.sqrt_weights[sample.pixels]
    # The residuals do not include the rounding of float32 tiles.
    rounding = 4 * np.finfo(matrix.pixels.dtype).eps * abs(ritz.values[0]) / ritz.gaps[:, 0]
    return Components(ritz, np.minimum(ritz.angles + rounding, 1), _bound_eigenvalues(ritz), sample, discrepancy, 0)


def _bound_eigenvalues(ritz: RitzPairs) -> FloatArray:
    return (abs(ritz.values) + ritz.residual_norms)[: ritz.modes]


LOCALISED_FRACTION = 0.02
NEAR_EIGENVECTORS = 10


def add_localised_pixels(matrix: PixelMatrix, rows: PixelSubset, ritz: RitzPairs) -> PixelSubset:
    """Add to `rows` each pixel on which an eigenvector is localised, since an error there could have created it."""
    squares = np.square(ritz.vectors)
    peaks = squares.argmax(axis=1)[squares.max(axis=1) > LOCALISED_FRACTION]
    if not (new := sorted(set(peaks.tolist()) - set(rows.sample.pixels.tolist()))):
        return rows
    return matrix.select_pixels(
        WeightedSample(np.append(rows.sample.pixels, new), np.append(rows.sample.multiplicity, np.ones(len(new))))
    )


def compute_exact_residuals(approximation: KernelApproximation, rows: PixelSubset, ritz: RitzPairs) -> FloatArray:
    """Return the unweighted, uncentred (K − λ) v at the validation rows, shape (modes, rows)."""
    matrix, pixels, modes = approximation.matrix, rows.sample.pixels, ritz.modes
    vectors = matrix.scale_by_weights(ritz.vectors[:modes])

    slices = split_pixels(matrix.count, VALIDATION_CHUNK)

    def process_chunk(index: int) -> FloatArray:
        others = slices[index]
        dots = rows.all_dots[index].copy() if rows.all_dots else rows.spectra @ matrix.pixels[others].T
        exact = approximation.kernel.compute_value(dots, matrix.squares[pixels, None], matrix.squares[others])
        return np.asarray(vectors[:, others].astype(exact.dtype, copy=False) @ exact.T, np.float64)

    products: FloatArray = sum_blocks(process_chunk, range(len(slices)))
    return products - ritz.values[:modes, None] * ritz.vectors[:modes, pixels] / matrix.sqrt_weights[pixels]


def estimate_angle_errors(
    matrix: PixelMatrix, sample: WeightedSample, ritz: RitzPairs, discrepancy: FloatArray
) -> FloatArray:
    """Estimate each mode's rotation by the approximation's error, by first-order perturbation theory."""
    pixels = sample.pixels
    size = compute_row_norms(discrepancy * np.sqrt(sample.multiplicity * np.maximum(matrix.weights[pixels], 1)))
    overlap = (discrepancy * sample.multiplicity * matrix.sqrt_weights[pixels]) @ ritz.vectors[ritz.modes :, pixels].T
    # The sampling error of an overlap is its lower bound.
    overlap = np.maximum(abs(overlap), 0.5 * size[:, None] / len(pixels) ** 0.5)
    # The eigenvectors just below the last guard each overlap the misfit by chance, and count with it.
    overlap[:, -1] = np.hypot(overlap[:, -1], size * (NEAR_EIGENVECTORS / matrix.count) ** 0.5)
    direct = size / np.maximum(ritz.values[: ritz.modes], 1e-100)
    return np.minimum(np.hypot(1.5 * direct, compute_row_norms(overlap / ritz.gaps)), 1)


def estimate_omitted_eigenvalue(approximation: KernelApproximation, rows: PixelSubset) -> float:
    """Bound the largest eigenvalue of K − approximation, whose eigenvector could be an omitted mode."""
    pixels = rows.sample.pixels
    block = approximation.compute_remainder(pixels)
    block[(approximation.outliers.count_shared_groups(pixels) > 0) | np.eye(len(pixels), dtype=bool)] = 0
    sqrt_weights = np.sqrt(rows.sample.multiplicity) * approximation.matrix.sqrt_weights[pixels]
    block = block * sqrt_weights * sqrt_weights[:, None]
    # The Schatten 4-norm is an upper bound, and a close one when a few eigenvalues stand out.
    return float(np.linalg.norm(block @ block.T) ** 0.5)
