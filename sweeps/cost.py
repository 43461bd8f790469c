"""Estimates of time, memory and disk use, for planning, admission and batch sizes.

Times are core-seconds on the machine of docs/performance.md. Memory is an upper bound on the peak.
`benchmarks/cost_model.py` compares both with measurements.
"""

import math
from operator import add
from typing import NamedTuple

from fgsweep.cleaning.interface import Cleaner
from fgsweep.errors import InputError
from fgsweep.metrics.settings import MeasureSettings
from fgsweep.simulation.settings import Scene, SimulatedScene
from sweeps.keys import InputDigests, get_map_names

Shape = tuple[int, int, int]
"""The pixels along x and y, and the channels."""


class _MethodCost(NamedTuple):
    """The cost of one trial of a method, beyond the work that trials on one cube share."""

    ns_per_voxel: float
    ns_per_channel_cubed: float = 0
    extra_bytes_per_voxel: int = 0
    extra_bytes_per_channel_pair: int = 0
    setup_ns_per_voxel: float = 0
    """The work that only this method's trials share, such as Kernel PCA's pre-cleaned cubes and their transforms."""


_METHOD_COSTS = {
    "pca": _MethodCost(30),
    "ica": _MethodCost(35),
    "kpca": _MethodCost(18, setup_ns_per_voxel=50),
    "mpca": _MethodCost(45, 0.1, 10, 30),
    "logpoly": _MethodCost(14),
    "gpr": _MethodCost(45, 150, 0, 260),
    "dayenu": _MethodCost(35, 5, 0, 60),
    "gmca": _MethodCost(400, 0, 30),
    "wiener": _MethodCost(150, 1, 50, 60),
    "gnilc": _MethodCost(150, 0.5, 60, 60),
}
_PLUGIN_COST = _MethodCost(200, 0, 60, 60)
_RECOVERY_COST = _MethodCost(50, 0, 50, 60)
_SCORING_NS_PER_VOXEL = 35
_TRIAL_OVERHEAD_S = 0.002

_STAGE_NS_PER_VOXEL = {"patch": 300, "simulation": 95, "map": 30, "view": 70}
_BEAM_SECONDS_PER_CHANNEL, _FOREGROUND_SECONDS_PER_PIXEL = 3e-4, 1e-6
_SETUP_NS_PER_VOXEL = 50
_COVARIANCE_NS, _EIGENDECOMPOSITION_NS = 0.05, 0.18
_MOCK_NS_PER_VOXEL = 300
_WINDOW_TIME_FACTOR = 4
"""A survey window needs padded transforms, and regridding on the light cone."""
_MOCK_MODEL_IN_MOCKS = 2
"""Fitting the model that mocks are drawn from takes as long as this many mocks."""
_CLEANS_PER_MOCK = 3
"""A mock is cleaned whole and as two halves."""
_MIN_TIMEOUT_S, _TIMEOUT_FACTOR = 600, 300
"""The factor allows for an iterative solver on hard settings, a slow plug-in and an overloaded node."""

_STAGE_BYTES_PER_VOXEL = {"patch": 0, "simulation": 20, "map": 28, "view": 20}
_CLEANED_BYTES_PER_VOXEL = 4
_FILE_OVERHEAD_BYTES = 48_000

_TASK_BYTES_PER_VOXEL, _TASK_BYTES_PER_CHANNEL_PAIR = 100, 64
_WINDOW_BYTES_PER_VOXEL = 50
"""For the weights, the imputed copy and the regridding of a scene that is not a complete periodic box."""
_MOCK_MEMORY_FACTOR = 2.7
PATCH_TASK_BYTES = 2 * 10**9
"""Peak memory of a patch task, which loads a HEALPix map at nside 2048 for any patch size."""

TARGET_TASK_SECONDS = 1.0
"""Long enough to amortise Dask's overhead, and short enough that results are committed every second."""
MAX_BATCH_SIZE = 500
_MIN_TASK_SECONDS = 0.1


def get_scene_shape(scene: Scene, inputs: InputDigests) -> Shape:
    if isinstance(scene, SimulatedScene) and scene.geometry is None:
        return scene.shape
    return inputs.maps[next(iter(get_map_names(scene).values()))].shape


def estimate_stage_seconds(kind: str, shape: Shape) -> float:
    seconds = _STAGE_NS_PER_VOXEL[kind] * 1e-9 * math.prod(shape)
    if kind == "simulation":
        seconds += _BEAM_SECONDS_PER_CHANNEL * shape[2] + _FOREGROUND_SECONDS_PER_PIXEL * shape[0] * shape[1]
    return seconds


def estimate_setup_seconds(cleaner: Cleaner, measure: MeasureSettings, shape: Shape, *, has_window: bool) -> float:
    """Estimate the work that trials on one cube share: covariances, eigendecompositions, transforms and mocks."""
    voxel_count, channel_count = math.prod(shape), shape[2]
    decomposition_ns = channel_count * (_COVARIANCE_NS * voxel_count + _EIGENDECOMPOSITION_NS * channel_count**2)
    transformed_count = voxel_count * (_WINDOW_TIME_FACTOR if has_window else 1)
    mock_ns = _MOCK_NS_PER_VOXEL * transformed_count + _CLEANS_PER_MOCK * decomposition_ns
    mock_count = measure.mocks + _MOCK_MODEL_IN_MOCKS if measure.mocks else 0
    setup_ns = (_SETUP_NS_PER_VOXEL + _get_method_cost(cleaner).setup_ns_per_voxel) * transformed_count
    return 1e-9 * (setup_ns + decomposition_ns + mock_count * mock_ns)


def estimate_clean_seconds(cleaner: Cleaner, shape: Shape) -> float:
    """Estimate the time to clean and score one cube, excluding the work that trials on that cube share."""
    method = _get_method_cost(cleaner)
    ns = method.ns_per_voxel * math.prod(shape) + method.ns_per_channel_cubed * shape[2] ** 3
    return _TRIAL_OVERHEAD_S + 1e-9 * ns


def estimate_trial_seconds(cleaner: Cleaner, measure: MeasureSettings, shape: Shape) -> float:
    """Estimate the time of one trial with its halves and mocks, excluding the work that trials share."""
    seconds = estimate_clean_seconds(cleaner, shape)
    if not measure.mocks:
        return seconds
    fit_seconds = max(0, seconds - _SCORING_NS_PER_VOXEL * 1e-9 * math.prod(shape))
    return (1 + measure.mocks) * (seconds + (_CLEANS_PER_MOCK - 1) * fit_seconds)


def estimate_trial_timeout_seconds(cleaner: Cleaner, measure: MeasureSettings, shape: Shape) -> float:
    """Return the default `trial_timeout_s`, which only a trial that hangs should reach."""
    setup_seconds = estimate_setup_seconds(cleaner, measure, shape, has_window=True)
    return _MIN_TIMEOUT_S + _TIMEOUT_FACTOR * (setup_seconds + estimate_trial_seconds(cleaner, measure, shape))


def _get_method_cost(cleaner: Cleaner) -> _MethodCost:
    method = _METHOD_COSTS.get(cleaner.method, _PLUGIN_COST)
    return _MethodCost._make(map(add, method, _RECOVERY_COST, strict=True)) if cleaner.recovery else method


def estimate_disk_bytes(kind: str, shape: Shape) -> int:
    """Estimate the stored size of one stage's cubes, or of a cleaned cube for any other `kind`."""
    return _FILE_OVERHEAD_BYTES + _STAGE_BYTES_PER_VOXEL.get(kind, _CLEANED_BYTES_PER_VOXEL) * math.prod(shape)


def estimate_memory_bytes(
    shape: Shape, *, has_window: bool = False, cleaner: Cleaner | None = None, mocks: bool = False
) -> int:
    """Return an upper bound on the peak memory of a trial of `cleaner`, or of a stage if it is None."""
    method = _get_method_cost(cleaner) if cleaner else _MethodCost(0)
    per_voxel = _TASK_BYTES_PER_VOXEL + has_window * _WINDOW_BYTES_PER_VOXEL + method.extra_bytes_per_voxel
    per_channel_pair = _TASK_BYTES_PER_CHANNEL_PAIR + method.extra_bytes_per_channel_pair
    size_bytes = per_voxel * math.prod(shape) + per_channel_pair * shape[2] ** 2
    return round(size_bytes * _MOCK_MEMORY_FACTOR) if mocks else size_bytes


def has_survey_window(scene: Scene) -> bool:
    """Return whether a scene is anything but a periodic box with every voxel observed and no smoothing."""
    if not isinstance(scene, SimulatedScene) or scene.box is None:
        return True
    systematics = scene.systematics
    return bool(scene.mask or scene.resmooth_deg or systematics.flagged_fraction or systematics.flagged_channels)


def require_memory(required_bytes: int, limit_bytes: int) -> None:
    if required_bytes > limit_bytes:
        raise InputError(
            f"A cube of this size needs {format_bytes(required_bytes)} of memory, and no worker can give a task "
            f"more than {format_bytes(limit_bytes)}. Use fewer pixels or channels, or larger workers."
        )


def format_bytes(size_bytes: float) -> str:
    """Format a size with a decimal unit, such as `13.5 MB`."""
    power = min(4, int(math.log10(max(size_bytes, 1)) // 3))
    return f"{size_bytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def choose_batch_size(trial_seconds: float, queued_count: int, thread_count: int) -> int:
    """Return the number of trials per task, which falls with `queued_count` so that all threads finish together."""
    fair_share = math.ceil(queued_count / (1.5 * thread_count - 0.5))
    size = min(max(fair_share, _MIN_TASK_SECONDS / trial_seconds), TARGET_TASK_SECONDS / trial_seconds, MAX_BATCH_SIZE)
    return max(1, int(size))
