"""The kernels, as functions of x·y, |x|² and |y|². Each may overwrite its first argument."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from fgsweep.core.arrays import FloatArray

KernelFunction = Callable[[FloatArray, FloatArray, FloatArray], FloatArray]


class Kernel(Hashable, Protocol):
    def compute_value(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return k(x, y)."""

    def compute_slope(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the derivative of k with respect to x·y, at fixed |x|² and |y|²."""

    def compute_curvature(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the second derivative of k with respect to x·y."""


@dataclass(frozen=True)
class Sigmoid:
    """tanh(γ x·y + c)."""

    gamma: float
    coef0: float

    def compute_value(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        if abs(self.coef0) < 0.25:
            dots *= self.gamma
            dots += self.coef0
            return np.tanh(dots, out=dots)
        # 1 − 2 / (1 + exp(2x)) is twice as fast as `np.tanh` without AVX-512, but loses precision if every x is small.
        dots *= 2 * self.gamma
        dots += 2 * self.coef0
        with np.errstate(over="ignore"):
            np.exp(dots, out=dots)
        dots += 1
        np.divide(-2, dots, out=dots)
        dots += 1
        return dots

    def compute_slope(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        return self.gamma * (1 - self.compute_value(dots, left, right) ** 2)

    def compute_curvature(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        value = self.compute_value(dots, left, right)
        return -2 * self.gamma**2 * value * (1 - value**2)


@dataclass(frozen=True)
class Polynomial:
    """(γ x·y + c)^degree."""

    gamma: float
    coef0: float
    degree: int

    def compute_value(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        return self._compute_power(dots, self.degree)

    def compute_slope(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        return self.gamma * self.degree * self._compute_power(dots, self.degree - 1)

    def compute_curvature(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        return self.gamma**2 * self.degree * (self.degree - 1) * self._compute_power(dots, self.degree - 2)

    def _compute_power(self, dots: FloatArray, degree: int) -> FloatArray:
        """Return (γ x·y + c)^degree by repeated squaring, which is fifty times faster than `**`."""
        if degree <= 0:
            return np.ones_like(dots)
        dots *= self.gamma
        dots += self.coef0
        power = dots if degree.bit_count() == 1 else dots.copy()
        for bit in f"{degree:b}"[1:]:
            power *= power
            if bit == "1":
                power *= dots
        return power


@dataclass(frozen=True)
class Rbf:
    """exp(−γ |x − y|²)."""

    gamma: float

    def compute_value(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        left, right = np.asarray(self.gamma * left, dots.dtype), np.asarray(self.gamma * right, dots.dtype)
        dots *= 2 * self.gamma
        dots -= left
        dots -= right
        # With large γ|x|², rounding can make a distance negative, and subnormal numbers are slow.
        if left.max(initial=0) + right.max(initial=0) > 20:
            dots.clip(-40, 0, out=dots)
        return np.exp(dots, out=dots)

    def compute_slope(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        return 2 * self.gamma * self.compute_value(dots, left, right)

    def compute_curvature(self, dots: FloatArray, left: FloatArray, right: FloatArray) -> FloatArray:
        return 4 * self.gamma**2 * self.compute_value(dots, left, right)


@lru_cache
def compute_linear_gain(kernel: Kernel) -> float:
    """Return |k′| at the origin, the coefficient of the kernel's linear term."""
    return abs(float(kernel.compute_slope(np.zeros(1), np.zeros(1), np.zeros(1))[0]))
