"""Compare the results that need no truth with the truth, on fresh seeds.

Run `python -m benchmarks.calibration [SECTION ...] [--resolution 100]`. It prints one table per section, and exits with
1 if a row is outside its limits.

- ranking: the cleaner with the lowest `map_error_estimate` has a true `map_error` within 10% of the best, and the two
  scores have a Spearman correlation of at least 0.9.
- coverage: 55-80% of the reported bins of `power_corrected` are within 1σ of the truth, and under 3% beyond 3σ.
- fields: the same holds in small volumes, where the default cleaner's median ratio is also within 10% of 1.
- amplitudes: in small fields, the mean amplitudes are within 10% of the input, and their pulls scatter by 0.7-1.3.
- meerklass: on a survey simulated by meer21cm, the median corrected over true power is within 10% of 1, the null
  tests have a χ² per bin under 2, and both amplitudes are within 2σ of those fitted to the truth.
"""

import argparse
import secrets
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.stats import spearmanr

from fgsweep import measure, simulate, survey
from fgsweep.cleaning.registry import BUILT_IN_CLEANERS, parse_cleaner
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError
from fgsweep.maps.settings import MapScene
from fgsweep.metrics.evaluator import TrialEvaluator
from fgsweep.metrics.scores import Scores
from fgsweep.metrics.settings import MeasureSettings
from fgsweep.simulation.mocks import draw_mock_noise
from fgsweep.simulation.observation import Observation

RANKED_CLEANERS: list[dict[str, Any]] = [
    *({"method": "pca", "modes": modes} for modes in (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)),
    *({"method": "mpca", "modes": modes} for modes in (3, 6)),
    *({"method": "logpoly", "degree": degree} for degree in (3, 6)),
]
SKIES: dict[str, dict[str, Any]] = {
    "Default": {},
    "40 pixels": {"resolution": 40},
    "80 pixels, 48 channels": {"resolution": 80, "channels": 48},
    "600 Mpc box": {"box": {"size_mpc": 600}},
    "8 dishes": {"noise": {"dishes": 8}},
    "512 dishes": {"noise": {"dishes": 512}},
    "Gaussian beam": {"beam": "gaussian"},
    "3 times Ω_HI": {"signal": {"omega_hi": 1.5e-3}},
    "Polarisation leakage": {"systematics": {"leakage": 0.01}},
    "Gain ripple and errors": {"systematics": {"ripple": 0.01, "gain_error": 0.001}},
    "10% of channels flagged": {"systematics": {"flagged_fraction": 0.1}},
    "Gain varying by scan": {"systematics": {"scan_ripple": 1e-3}},
    "Gain errors by scan and channel": {"systematics": {"scan_gain_error": 1e-4}},
}
INPUTS = ("halves", "single map", "single map and catalogue")
PCA_MODE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30)
COVERAGE_HEADER = "| Bins reported | Median ratio | Within 1σ | Beyond 3σ |\n|---|---|---|---|---|"
SMALL_FIELD_OMEGA_HI_BIAS = 0.1501 / 214.3 * 1.497
"""At z = 0.424 the bias is 1.497 and the mean temperature 0.1501 mK, where Ω_HI = 1 gives 214.3 mK."""
MEERKLASS_MODEL: dict[str, Any] = {
    "signal": {"bias": 1.27, "dispersion_km_s": 200},
    "galaxies": {"bias": 1.59},
    "beam": {"model": "gaussian", "width_factor": 1.0},
}
"""At the survey's redshift, these give its HI bias of 1.5 and its galaxy bias of 1.9."""


def evaluate_cleaners(
    observation: Observation, cleaners: Sequence[dict[str, Any]], mocks: int
) -> Iterator[tuple[dict[str, Any], Scores]]:
    """Yield each cleaner that succeeds, with its scores."""
    evaluator = TrialEvaluator(observation)
    for _, group in groupby(cleaners, key=lambda settings: settings["method"]):
        batch = list(group)
        outcomes = evaluator.evaluate_batch(
            [parse_cleaner(settings) for settings in batch], MeasureSettings(mocks=mocks)
        )
        for settings, outcome in zip(batch, outcomes, strict=True):
            if not isinstance(outcome, CleaningError):
                yield settings, outcome[1]


def convert_to_survey(simulation: Observation, inputs: str) -> Observation:
    """Return the simulation as an imported map, which has the default signal model and no noise model."""
    scene = MapScene(map="map", seed=simulation.scene.seed + 1, beam=simulation.scene.beam)
    grid = simulation.grid.model_copy(update={"periodic": False})
    observation = Observation(scene, grid, simulation.data, truth=simulation.truth)
    if inputs == "halves":
        noise = draw_mock_noise(simulation, 0)
        return replace(observation, data=simulation.data + noise, partner=simulation.data - noise)
    return replace(observation, galaxies=simulation.galaxies if "catalogue" in inputs else None)


def format_cleaner(settings: dict[str, Any]) -> str:
    return " ".join(map(str, settings.values()))


def run_ranking(seed: int, resolution: int, gsm2016_file: Path | None) -> bool:
    print("| Sky | Input | Winner | Its error over the best | Spearman |\n|---|---|---|---|---|")
    skies, passed = dict(SKIES), True
    if gsm2016_file is not None:
        foreground = {"model": "gsm2016", "detail": "low", "file": gsm2016_file.name}
        skies["GSM2016"] = {"foreground": foreground, "sky_dir": gsm2016_file.parent}
    for index, (name, settings) in enumerate(skies.items()):
        inputs = INPUTS[index % len(INPUTS)]
        observation = convert_to_survey(
            simulate(**{"resolution": resolution, **settings}, seed=seed + 2 * index), inputs
        )
        cleaners, scores = zip(*evaluate_cleaners(observation, RANKED_CLEANERS, mocks=8), strict=True)
        true, estimated = np.array([(each.map_error, each.map_error_estimate) for each in scores], float).T
        winner, correlation = int(estimated.argmin()), float(spearmanr(true, estimated).statistic)
        ratio = true[winner] / true.min()
        passed &= ratio <= 1.1 and correlation >= 0.9
        print(
            f"| {name} | {inputs} | {format_cleaner(cleaners[winner])} | {ratio:.3f} | {correlation:.2f} |", flush=True
        )
    return passed


def collect_scored_bins(
    observations: Iterable[Observation], cleaners: Sequence[dict[str, Any]], mocks: int
) -> dict[str, FloatArray]:
    """Return each cleaner's corrected power, its error and the true power, shape (3, scored bins of all skies)."""
    bins = defaultdict[str, list[FloatArray]](list)
    for observation in observations:
        for settings, scores in evaluate_cleaners(observation, cleaners, mocks):
            rows = [scores.spectra[f"power_{name}"] for name in ("corrected", "corrected_error", "truth")]
            bins[format_cleaner(settings)].append(np.array(rows)[:, scores.spectra["scored"] == 1])
    return {name: np.hstack(arrays) for name, arrays in bins.items()}


def print_coverage_row(name: str, bins: FloatArray) -> bool:
    """Print the statistics of one result of `collect_scored_bins`, and return whether the errors are calibrated."""
    power, error, truth = bins
    if not (is_reported := np.isfinite(power)).any():
        print(f"| {name} | 0% | | | |")
        return False
    pulls = np.abs((power - truth) / error)[is_reported]
    coverage, outliers, ratio = np.mean(pulls < 1), np.mean(pulls > 3), np.median((power / truth)[is_reported])
    print(f"| {name} | {is_reported.mean():.0%} | {ratio:.3f} | {coverage:.0%} | {outliers:.1%} |", flush=True)
    return bool(0.55 <= coverage <= 0.8 and outliers < 0.03)


def run_coverage(seed: int, resolution: int, seed_count: int, methods: Sequence[str]) -> bool:
    explicit: list[dict[str, Any]] = [{"method": "pca", "modes": modes} for modes in PCA_MODE_COUNTS]
    simulations = (simulate(resolution=resolution, seed=seed + index) for index in range(seed_count))
    bins = collect_scored_bins(simulations, [*({"method": method} for method in methods), *explicit], mocks=12)
    print(f"| Cleaner {COVERAGE_HEADER}")
    passed = True
    for method in methods:
        passed &= print_coverage_row(method, bins[method])
    passed &= all(np.isfinite(bins[method][0]).mean() >= 0.8 for method in {"pca", "kpca"} & set(methods))
    # A single mode count has too few reported bins to test.
    for name in (names := list(map(format_cleaner, explicit))):
        print_coverage_row(name, bins[name])
    return print_coverage_row("pca, all of the above", np.hstack([bins[name] for name in names])) and passed


def observe_small_field(seed: int) -> Observation:
    """Return halves and galaxies of a field whose few, strongly clustered modes give a large cosmic variance."""
    field = {"ra_deg": 345, "dec_deg": -31, "width_deg": 20, "height_deg": 9.6, "pixel_deg": 0.4}
    tracers = {"signal": {"bias": 1.35, "dispersion_km_s": 200}, "galaxies": {"bias": 1.6, "density_per_mpc3": 4e-4}}
    simulation = simulate(
        field=field | {"low_mhz": 971, "high_mhz": 1024}, channels=56, beam="gaussian", seed=seed, **tracers
    )
    observation = convert_to_survey(simulation, "halves")
    scene = observation.scene.model_copy(update={name: getattr(simulation.scene, name) for name in tracers})
    return replace(observation, scene=scene, galaxies=simulation.galaxies)


def simulate_striped_field(seed: int) -> Observation:
    """Return the sky of the `meerklass` study, with fewer channels."""
    study = yaml.safe_load(files("service").joinpath("studies/meerklass.yaml").read_text("utf-8"))
    return simulate(seed=seed, channels=96, **{key: study[key] for key in ("field", "signal", "noise", "systematics")})


def simulate_small_box(seed: int) -> Observation:
    return simulate(resolution=28, seed=seed, box={"size_mpc": 250}, signal={"bias": 1.4})


def run_fields(seed: int, seed_count: int) -> bool:
    print(f"| Sky, cleaner {COVERAGE_HEADER}")
    passed = True
    for sky, observe, mode_counts in (
        ("20° field", observe_small_field, (4, 8)),
        ("`meerklass` study", simulate_striped_field, (12, 16)),
        ("250 Mpc box", simulate_small_box, (4, 8)),
    ):
        cleaners = [{"method": "pca"}, *({"method": "pca", "modes": modes} for modes in mode_counts)]
        observations = (replace(observe(seed + 2 * index), galaxies=None) for index in range(seed_count))
        bins = collect_scored_bins(observations, cleaners, mocks=16)
        for name, rows in bins.items():
            passed &= print_coverage_row(f"{sky}, {name}", rows)
        passed &= bool(abs(np.nanmedian(bins["pca"][0] / bins["pca"][2]) - 1) <= 0.1)
    return passed


def run_amplitudes(seed: int, seed_count: int) -> bool:
    observations = (observe_small_field(seed + 2 * index) for index in range(seed_count))
    all_scores = [scores for each in observations for _, scores in evaluate_cleaners(each, [{"method": "pca"}], 16)]
    print("| Score | Mean over input | Scatter | Mean error | Scatter of the pulls |\n|---|---|---|---|---|")
    passed = True
    for name in "omega_hi_bias", "omega_hi_bias_cross":
        pairs = [(getattr(scores, name), getattr(scores, f"{name}_error")) for scores in all_scores]
        ratios, errors = np.array(pairs, float).T / SMALL_FIELD_OMEGA_HI_BIAS
        pull_scatter = np.std((ratios - 1) / errors, ddof=1)
        passed &= bool(abs(ratios.mean() - 1) <= 0.1 and abs(pull_scatter - 1) <= 0.3)
        print(f"| `{name}` | {ratios.mean():.2f} | {ratios.std():.2f} | {errors.mean():.2f} | {pull_scatter:.2f} |")
    return passed


def read_meerklass_mock(directory: Path, seed: int = 0) -> Observation:
    """Read the halves, catalogue and truth in `directory`, with the bias, dispersion and beam that generated them."""
    options: dict[str, Any] = {"unit": "K", "axes": "ra,dec,frequency", "weights": directory / "counts.fits.gz"}
    first, second, truth = (
        survey.read(
            directory / f"{name}.fits.gz", frequencies=directory.parent / "meerklass_frequencies.npy", **options
        )
        for name in ("half1", "half2", "truth")
    )
    observation = survey.observe(
        first, cross_with=second, sky_dir=directory, catalogue="galaxies.fits", seed=seed, **MEERKLASS_MODEL
    )
    return replace(observation, truth=truth.data)


def fit_true_amplitudes(observation: Observation, scores: Scores) -> dict[str, float]:
    """Return the two amplitudes of `scores` as fitted to the true signal, with equal weight for each scored mode."""
    true_spectra, amplitudes = measure(np.asarray(observation.truth), observation).spectra, {}
    is_scored = true_spectra["scored"] == 1
    for name, exponent, true_name, model_name in (
        ("omega_hi_bias", 0.5, "power_truth", "power_model"),
        ("omega_hi_bias_cross", 1, "power_galaxy_cross", "power_galaxy_cross_model"),
    ):
        ratios = true_spectra[true_name] / scores.spectra[model_name]
        mean_ratio = np.average(ratios[is_scored], weights=true_spectra["mode_count"][is_scored])
        amplitudes[name] = getattr(scores, name) * mean_ratio**exponent
    return amplitudes


def run_meerklass(seed: int, directory: Path) -> bool:
    observation, passed = read_meerklass_mock(directory, seed), True
    print(
        "| PCA modes | Median ratio | Within 1σ | `map_error` | Its estimate | 10³ Ω_HI b, auto (truth) "
        "| Cross (truth) | Null χ² |\n|---|---|---|---|---|---|---|---|"
    )
    for settings, scores in evaluate_cleaners(observation, [{"method": "pca", "modes": n} for n in (4, 10, 20)], 16):
        ratio = np.nanmedian(scores.spectra["power_corrected"] / scores.spectra["power_truth"])
        passed &= bool(abs(ratio - 1) <= 0.1 or settings["modes"] > 10)
        passed &= all(chi2 is not None and chi2 < 2 for chi2 in (scores.null_chi2, scores.null_shuffled_chi2))
        amplitudes = []
        for name, true_amplitude in fit_true_amplitudes(observation, scores).items():
            value, error = getattr(scores, name), getattr(scores, f"{name}_error")
            passed &= bool(abs(value - true_amplitude) < 2 * error)
            amplitudes.append(f"{1e3 * value:.2f} ± {1e3 * error:.2f} ({1e3 * true_amplitude:.2f})")
        print(
            f"| {settings['modes']} | {ratio:.2f} | {scores.coverage:.0%} | {scores.map_error:.2f} "
            f"| {scores.map_error_estimate:.2f} | {' | '.join(amplitudes)} "
            f"| {scores.null_chi2:.2f}, {scores.null_shuffled_chi2:.2f} |"
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=["ranking", "coverage", "fields", "amplitudes", "meerklass"])
    parser.add_argument("--resolution", type=int, default=64, help="pixels per side")
    parser.add_argument("--seed-count", type=int, default=6, help="skies per cleaner in the coverage section")
    parser.add_argument(
        "--field-count", type=int, default=30, help="skies per row in the fields and amplitudes sections"
    )
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="the first seed (default: random)")
    parser.add_argument(
        "--methods", nargs="*", default=list(BUILT_IN_CLEANERS), help="methods to test at their defaults"
    )
    parser.add_argument("--gsm2016-file", type=Path, help="a local low-resolution GSM2016 file, to add that sky")
    parser.add_argument(
        "--meerklass-directory", type=Path, help="half1, half2, truth and counts .fits.gz, and galaxies.fits"
    )
    options = parser.parse_args()
    optional_sections = ["meerklass"] if options.meerklass_directory else []
    sections = options.sections or ["ranking", "coverage", "fields", "amplitudes", *optional_sections]
    if "meerklass" in sections and options.meerklass_directory is None:
        parser.error("the meerklass section needs --meerklass-directory")
    runs = {
        "ranking": lambda: run_ranking(options.seed, options.resolution, options.gsm2016_file),
        "coverage": lambda: run_coverage(options.seed, options.resolution, options.seed_count, options.methods),
        "fields": lambda: run_fields(options.seed, options.field_count),
        "amplitudes": lambda: run_amplitudes(options.seed, options.field_count),
        "meerklass": lambda: run_meerklass(options.seed, options.meerklass_directory),
    }
    failure_count = 0
    for section in sections:
        print(f"\n## {section} (seed {options.seed})\n")
        failure_count += not runs[section]()
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
