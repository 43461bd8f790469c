"""The solver's parameters: the resolved settings of a trial, and the refinement levels that it tries in order."""

from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from fgsweep.cleaning.kpca.kernels import Kernel


@dataclass(frozen=True)
class RefinementLevel:
    """The accuracy parameters of the kernel approximation, the eigensolver and the error estimate."""

    strong: int
    """Principal components in which the kernel is not expanded."""
    cutoff: float
    """Terms with a smaller eigenvalue are dropped from the approximation. The unit scales with the tolerance."""
    outlier_count: int
    """Number of bright pixels among which the approximation is exact."""
    validation_row_counts: tuple[int, ...]
    """Numbers of exact rows that validate the approximation. The next is used if a result is inconclusive."""
    pairs: int = 0
    """Pairs of channels whose second-order term is kept. If nonzero, each channel's peaks are treated exactly."""
    convergence: float = 0.5
    """The fraction of the tolerance at which the eigensolver stops."""
    guard_count: int = 2
    """Eigenpairs found beyond the modes, to measure the gap below them."""
    preconditioner_rank: int = 12
    """Features h_r ∘ e_j, beyond one per mode, that the preconditioner treats exactly."""
    probes: int = 512
    max_rank: int = 96
    """Maximum rank of a smooth term. The far more expensive term in f′ is limited to a sixth of it."""
    max_steps: int = 10
    max_stalled_steps: int = 6
    """The eigensolver stops after this many steps that do not halve its residuals."""
    product: Literal["approximate", "strips", "second_order", "corrected", "exact", "dense"] = "approximate"
    """`strips`, `second_order` and `corrected` correct the approximation on the previous level's vectors: with exact
    rows and columns, with the complete second-order term, or with one exact product.
    With `exact`, the approximation only initialises and preconditions the eigensolver."""
    strips: int = 0
    """Number of pixels whose rows and columns are exact."""
    second_order_rank: int = 0
    """Number of terms of f″ in the complete second-order term."""
    reuse_approximation: bool = False
    """Whether to keep the previous level's approximation instead of building one."""
    relative_gaps: tuple[float, float] = (0, inf)
    """The level is skipped unless the relative gap below the last mode is in this range."""
    min_localisation: float = 0
    """The level is skipped unless one pixel holds this fraction of the last mode."""
    max_lost_fraction: float = 1
    """The level is skipped if the previous one lost more than this fraction of the modes.
    0 requires every mode to have been found, and 0.99 at least the first."""
    max_error_ratio: float = inf
    """It is also skipped if the previous error exceeded this multiple of the tolerance."""
    factored: bool = False
    """Whether residuals stay in the coefficients of the approximation's features, and their norms are sampled."""
    float32: bool = False
    """Whether the vectors may be float32, where the kernel's range allows."""
    float64: bool = False
    """Whether the pixels must be float64."""


NEAR_TIE_GAP = 0.02
"""The relative gap below which the last mode is nearly tied with the next."""

INITIAL = RefinementLevel(
    strong=2, cutoff=8, outlier_count=128, validation_row_counts=(64, 256), factored=True, float32=True
)
HIGHER_RANK = RefinementLevel(
    strong=2,
    cutoff=2,
    outlier_count=256,
    validation_row_counts=(256, 1024),
    convergence=0.3,
    guard_count=3,
    max_rank=128,
    max_lost_fraction=0,
    float32=True,
)
THREE_STRONG = RefinementLevel(
    strong=3,
    cutoff=2,
    outlier_count=1024,
    validation_row_counts=(1024,),
    convergence=0.2,
    guard_count=4,
    preconditioner_rank=24,
    probes=1024,
    max_rank=192,
    max_lost_fraction=0.99,
)
SIX_STRONG = replace(
    THREE_STRONG,
    strong=6,
    cutoff=1,
    outlier_count=2048,
    preconditioner_rank=150,
    probes=4096,
    max_rank=384,
    max_steps=30,
)
LOCAL_STRIPS = replace(
    INITIAL,
    factored=False,
    product="strips",
    strips=256,
    reuse_approximation=True,
    max_lost_fraction=0,
    min_localisation=0.005,
)
"""For modes that are concentrated in a few bright pixels, as those of a steep polynomial are."""
WIDER_LOCAL_STRIPS = replace(LOCAL_STRIPS, strips=1024, convergence=0.3, validation_row_counts=(256,))
SECOND_ORDER = replace(
    HIGHER_RANK,
    product="second_order",
    second_order_rank=1,
    cutoff=0.1,
    validation_row_counts=(256,),
    max_steps=20,
    relative_gaps=(0, NEAR_TIE_GAP),
)
"""For a last mode that is nearly tied with the next, so that the small gap multiplies the approximation's error."""
PRECISE_SECOND_ORDER = replace(
    SECOND_ORDER, second_order_rank=3, cutoff=0.003, float32=False, float64=True, relative_gaps=(0, 0.001)
)
PEAKS = replace(INITIAL, factored=False, pairs=64, validation_row_counts=(256, 1024), guard_count=4, max_steps=15)
STRIPS = replace(PEAKS, product="strips", strips=512, max_lost_fraction=0.99)
WIDER_STRIPS = replace(STRIPS, cutoff=4, convergence=0.3, strips=2048)
WIDEST_STRIPS = replace(WIDER_STRIPS, cutoff=2, strips=6144, float32=False)
TIE_STRIPS = replace(
    WIDEST_STRIPS,
    cutoff=1,
    convergence=0.1,
    strips=24_576,
    validation_row_counts=(1024, 2048),
    max_steps=25,
    max_error_ratio=10,
)
"""For a nearly tied last mode in a cube whose peaks are too bright for the second-order term."""
CORRECTED = replace(
    HIGHER_RANK,
    convergence=0.1,
    guard_count=4,
    preconditioner_rank=24,
    max_steps=20,
    product="corrected",
    float32=False,
)
TRUNCATED_EXACT = RefinementLevel(
    strong=2,
    cutoff=8,
    outlier_count=128,
    validation_row_counts=(512,),
    guard_count=8,
    preconditioner_rank=150,
    max_steps=3,
    product="exact",
)
EXACT = replace(TRUNCATED_EXACT, convergence=0.05, max_steps=60, float64=True)
DENSE = replace(EXACT, product="dense")


def select_refinement_levels(pixels: int, modes: int, has_many_peaks: bool, strong: int) -> tuple[RefinementLevel, ...]:
    """Return the levels to try in order, omitting any that costs more than a later one at this pixel count.

    `has_many_peaks` means that the cube has more HI peaks than the first levels treat exactly, as happens with small
    pixels. `strong` is the number of strong components in the levels that treat peaks.
    """
    if pixels <= max(400, 8 * modes):
        return (DENSE,)
    if pixels <= 1600:
        return INITIAL, HIGHER_RANK, DENSE
    if pixels <= 8192:
        return INITIAL, HIGHER_RANK, CORRECTED, replace(EXACT, max_steps=150, max_stalled_steps=30)
    higher_rank = replace(HIGHER_RANK, factored=True, max_error_ratio=50, relative_gaps=(NEAR_TIE_GAP, inf))
    # At a near tie, the second order costs less than more validation rows, and also corrects the error.
    tied_higher_rank = replace(higher_rank, validation_row_counts=(256,), relative_gaps=(0.002, NEAR_TIE_GAP))
    # Strips seldom resolve a near tie, so there they come last.
    local_strips = (replace(level, relative_gaps=(NEAR_TIE_GAP, inf)) for level in (LOCAL_STRIPS, WIDER_LOCAL_STRIPS))
    tied_local_strips = replace(WIDER_LOCAL_STRIPS, relative_gaps=(0, NEAR_TIE_GAP))
    linear = INITIAL, *local_strips, higher_rank, tied_higher_rank, SECOND_ORDER, tied_local_strips
    if pixels <= 40_000:
        return *linear, THREE_STRONG, CORRECTED, TRUNCATED_EXACT, EXACT
    smooth = (*linear, PRECISE_SECOND_ORDER, replace(THREE_STRONG, max_lost_fraction=0, max_error_ratio=20))
    strips = (level for level in (STRIPS, WIDER_STRIPS, WIDEST_STRIPS, TIE_STRIPS) if 4 * level.strips < pixels)
    peaks = (replace(level, strong=strong) for level in (PEAKS, *strips))
    return *(() if has_many_peaks else smooth), *peaks, SIX_STRONG, CORRECTED, TRUNCATED_EXACT, EXACT


@dataclass(frozen=True)
class SolverParameters:
    """The resolved settings of one trial. `hint` tells the user how to lower γ."""

    kernel: Kernel
    modes: int
    pre_clean: int
    alpha: float
    preimage: Literal["ridge", "published"]
    tolerance: float
    hint: str
