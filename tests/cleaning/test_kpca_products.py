"""Kernel PCA's products over the pixels, against dense matrices."""

import numpy as np
import pytest

from fgsweep import Cube
from fgsweep.cleaning.kpca import linear_algebra
from fgsweep.cleaning.kpca.eigensolver import solve_davidson
from fgsweep.cleaning.kpca.kernel_approximation import KernelApproximation
from fgsweep.cleaning.kpca.kernels import Polynomial, Rbf, Sigmoid
from fgsweep.cleaning.kpca.low_rank import Points
from fgsweep.cleaning.kpca.operators import FactoredOperator
from fgsweep.cleaning.kpca.parameters import INITIAL
from fgsweep.cleaning.kpca.pixel_matrix import PixelMatrix
from fgsweep.cleaning.kpca.preconditioner import Preconditioner
from fgsweep.cleaning.kpca.preimage import KernelFactors
from tests.cleaning.edge_cases import make_edge_case_cube


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("vector_count", [1, 5, 20])
def test_contraction_and_expansion_match_dense_products(rng, monkeypatch, tiled, vector_count):
    monkeypatch.setattr(linear_algebra, "_has_small_product_kernels", lambda: tiled)
    matrix = linear_algebra.allocate_by_channel((3500, 12), np.float32)
    matrix[:] = rng.standard_normal(matrix.shape)
    vectors, factors = rng.standard_normal((vector_count, 3500)), rng.standard_normal((2, 3500), np.float32)
    spectra = linear_algebra.contract_pixels(vectors, matrix, factors)
    np.testing.assert_allclose(spectra, (factors[:, None] * vectors) @ matrix, atol=1e-3)
    expected = (spectra @ matrix.T * factors[:, None]).sum(axis=0)
    np.testing.assert_allclose(linear_algebra.expand_spectra(spectra, matrix, factors), expected, atol=1e-2)
    np.testing.assert_allclose(linear_algebra.expand_spectra(spectra[0], matrix), spectra[0] @ matrix.T, atol=1e-2)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("step_count", [1, 2, 8])
def test_factored_residuals_match_the_dense_approximation(rng, weighted, step_count):
    """Steps beyond convergence amplify rounding error along the constant vector, which must not become a mode."""
    weights = rng.uniform(0.3, 3, (30, 30)) if weighted else None
    matrix = PixelMatrix(Cube(make_edge_case_cube(rng, "smooth", (30, 30, 24)), weights), 2, np.float32)
    kernel = Polynomial(0.05 / matrix.squares.mean(), 0.9, 4)
    approximation = KernelApproximation(matrix, kernel, INITIAL, 1e-4, np.float32)
    preconditioner = Preconditioner(approximation, 6)
    operator = FactoredOperator(approximation, preconditioner, preconditioner.build_extra_vectors(6))
    start = operator.build_steps(*preconditioner.build_start_vectors(6))
    ritz = solve_davidson(
        operator, start, modes=4, guard_count=2, max_steps=step_count, max_stalled_steps=9, costs=lambda _: 1e12
    )
    centring = matrix.scale_by_weights(matrix.centre_rows(np.eye(matrix.count)))
    dense = approximation.multiply_vectors(centring) @ centring.T
    residuals = matrix.emphasise_low_weights(ritz.vectors @ dense - ritz.values[:, None] * ritz.vectors)
    rounding = 1e-5 * ritz.values[0]
    np.testing.assert_allclose(ritz.residual_norms, np.linalg.norm(residuals, axis=1), rtol=0.25, atol=rounding)
    assert (abs(ritz.values - np.linalg.eigvalsh(dense)[:-7:-1])[:4] < ritz.residual_norms[:4] + rounding).all()


def test_preimage_factors_cover_bright_pixels_beside_a_far_brighter_one(rng):
    z = 0.1 * rng.standard_normal((3, 20_000))
    z[:, :20] *= 30
    z[:, 20] = 20
    kernel, points = Polynomial(0.1, 0.9, 4), Points.from_coordinates(z)
    factors = KernelFactors.from_points(kernel, points, probes=512, cutoff=2e-3)
    features = factors.features[:, :20]
    expected = points[:20].compute_kernel_matrix(points[:20], kernel.compute_value)
    np.testing.assert_allclose((features.T * factors.low_rank.signs) @ features, expected, rtol=0, atol=2e-3)


def test_mean_diagonal_shifts_the_eigenvalues(rng):
    matrix = PixelMatrix(Cube(rng.standard_normal((30, 30, 40)) * np.geomspace(3, 1, 40)), 0, np.float64)
    approximation = KernelApproximation(matrix, Rbf(0.15 / matrix.squares.mean()), INITIAL, 1e-4, np.float64)
    approximation.unit = 2 * approximation.diagonal.std()
    preconditioner = Preconditioner(approximation, 6)
    operator = FactoredOperator(approximation, preconditioner, preconditioner.build_extra_vectors(6))
    start = operator.build_steps(*preconditioner.build_start_vectors(6))
    ritz = solve_davidson(
        operator, start, modes=4, guard_count=2, max_steps=9, max_stalled_steps=9, costs=lambda _: 1e6
    )
    centring = matrix.centre_rows(np.eye(matrix.count))
    expected = np.linalg.eigvalsh(approximation.multiply_vectors(centring) @ centring.T)[:-5:-1]
    assert len(operator.pixels) < matrix.count / 2
    np.testing.assert_allclose(ritz.values[:4], expected, rtol=0, atol=operator.shift / 3)


@pytest.mark.parametrize("coef0", [0, 0.01, 0.9, -3])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e4])
def test_sigmoid_equals_tanh_for_small_and_saturated_arguments(rng, coef0, scale):
    dots = (scale * rng.standard_normal(1000)).astype(np.float32)
    expected = np.tanh(0.5 * dots.astype(float) + coef0)
    np.testing.assert_allclose(Sigmoid(0.5, coef0).compute_value(dots, 0, 0), expected, atol=4e-7 * abs(expected).max())


@pytest.mark.parametrize("gamma", [1e-3, 1, 1e7])
def test_rbf_stays_between_its_floor_and_one(rng, gamma):
    points = rng.standard_normal((50, 3), np.float32)
    squares = np.vecdot(points, points)
    values = Rbf(gamma).compute_value(points @ points.T, squares[:, None], squares)
    assert 4e-18 < values.min() <= values.max() < 1 + 1e-5
    if gamma <= 1:
        expected = np.exp(-gamma * np.square(points[:, None] - points, dtype=float).sum(axis=2))
        np.testing.assert_allclose(values, expected, atol=1e-5)
