"""The report section on the input data: maps, foregrounds, the beam and the eigenvalues."""

from collections.abc import Iterator

import numpy as np

from fgsweep.core.settings import flatten_mapping, validate_tagged_union
from fgsweep.errors import FgsweepError
from fgsweep.plots.curves import Curve, Panel, draw_curves
from fgsweep.plots.images import Image, draw_maps
from fgsweep.plots.selection import PlotSelection
from fgsweep.plots.sky import EmissionSample, draw_beam, draw_foregrounds
from fgsweep.report.elements import BAND_CAPTION, Element, Note, Plot
from fgsweep.results.labels import format_label
from fgsweep.results.source import ChannelData, SweepInfo, SweepSource, TrialInfo
from fgsweep.simulation.instrument.beam import BEAMS, FileBeam, NoBeam

_MAX_SKIES, _MAX_BEAMS, _MAX_EIGENVALUES = 3, 12, 30
_PART_TITLES = {
    "data": "Data",
    "foreground": "Foreground",
    "truth": "True signal, mean subtracted",
    "noise": "Noise",
    "galaxies": "Galaxies",
    "cleaned": "Cleaned",
    "difference": "Cleaned − true",
}
_SURVEY_PARTS, _TRUTH_PARTS = ("data", "cleaned"), ("truth", "difference")
_SIGNAL_SCALE_PARTS = ("noise", "cleaned", "difference")


def build_section(selection: PlotSelection, source: SweepSource) -> Iterator[Element]:
    yield from _build_cube_plots(selection, source)
    yield from _build_beam_plots(selection, source)
    yield from _build_eigenvalue_plot(selection)


def _build_cube_plots(selection: PlotSelection, source: SweepSource) -> Iterator[Element]:
    """Yield the maps and the foregrounds of one trial per sky."""
    trials, skies = selection.trials, list[EmissionSample]()
    first_scene_by_sky = {trials.format_sky_name(scene): scene for scene in reversed(selection.scenes)}
    scenes = sorted(first_scene_by_sky.values(), key=selection.scenes.index)[:_MAX_SKIES]
    info = source.read_info()
    for number, scene in enumerate(scenes, 1):
        cleaner = selection.get_best_cleaners(scene)[0]
        row = selection.select_rows(scene, cleaner).nsmallest(1, "seed").iloc[0]
        scene_name, trial = trials.format_scene_name(scene), source.read_trial(row["trial"])
        parts = _list_available_parts(trial, info)
        try:
            if "data" not in parts:
                raise FgsweepError("The cubes are not stored, and no worker is running to rebuild them.")
            part = "foreground" if "foreground" in parts else "data"
            sky = EmissionSample.from_cube(trials.format_sky_name(scene), *source.read_cube(row["trial"], part))
            skies.append(sky)
            channels = {part: source.read_channel(row["trial"], part, sky.channels[1]) for part in parts}
        except FgsweepError as error:
            yield Note(f"No maps: {scene_name}", str(error))
            continue
        caption = f"Seed {row['seed']} at {channels['data'].frequency_mhz:.1f} MHz. " + (
            f"Cleaned by {trials.format_cleaner_name(cleaner)}."
            if "cleaned" in parts
            else "The cleaned cube is not stored, and no worker is running to rebuild it."
        )
        figure = draw_maps(_build_images(channels), channels["data"].pixel_deg)
        yield Plot(f"maps-{number}", f"Maps: {scene_name}", caption, figure)
    if skies:
        caption = "Convolved with the beam. For a survey map the total emission is drawn."
        yield Plot("foregrounds", "Foreground spectra and channel-to-channel scatter", caption, draw_foregrounds(skies))


def _build_images(channels: dict[str, ChannelData]) -> list[Image]:
    maps = {part: channel.values for part, channel in channels.items()}
    if "truth" in maps:
        maps["truth"] = maps["truth"] - np.nanmean(maps["truth"])
    return [
        Image(
            _PART_TITLES[part],
            values,
            "Overdensity" if part == "galaxies" else "mK",
            maps.get("truth") if part in _SIGNAL_SCALE_PARTS else None,
        )
        for part, values in maps.items()
    ]


def _list_available_parts(trial: TrialInfo, info: SweepInfo) -> list[str]:
    """Return the parts that are stored, or that a worker can rebuild."""
    survey_parts = _SURVEY_PARTS + (_TRUTH_PARTS if trial.scores.get("map_error") is not None else ())
    parts = [part for part in _PART_TITLES if "map" not in trial.settings or part in survey_parts]
    # No dashboard means no cluster yet: a command's embedded service starts one on the first request for a cube.
    available = {"observation", "cleaned"} if info.workers or not info.dashboard else set(trial.cubes)
    required = {"cleaned": {"cleaned"}, "difference": {"cleaned", "observation"}}
    return [part for part in parts if required.get(part, {"observation"}) <= available]


def _build_beam_plots(selection: PlotSelection, source: SweepSource) -> Iterator[Element]:
    """Yield a plot of each distinct analytic beam, over the band of the first scene that has it."""
    scenes, info = selection.trials.scenes, source.read_info()
    beam_columns = [name for name in scenes if str(name).startswith("beam.") and scenes[name].notna().any()]
    plot_count = 0
    for scene in scenes.drop_duplicates(beam_columns or None).index[:_MAX_BEAMS]:
        trial = source.read_trial(trial_id := selection.trials.select_rows(scene)["trial"].iloc[0])
        settings = trial.settings["beam"]
        beam, flat_settings = validate_tagged_union(settings, "model", BEAMS), dict(flatten_mapping(settings))
        if isinstance(beam, NoBeam | FileBeam) or "data" not in _list_available_parts(trial, info):
            continue
        title = f"{settings['model']} {format_label(flat_settings, [key for key in flat_settings if key != 'model'])}"
        try:
            frequencies_mhz = source.read_cube(trial_id, "data").frequencies_mhz
        except FgsweepError as error:
            yield Note(f"No beam plot: {title}", str(error))
            continue
        plot_count += 1
        figure = draw_beam(beam, title, (frequencies_mhz[0], frequencies_mhz[-1]))
        yield Plot(f"beam-{plot_count}", f"The beam: {title}", "A cut along x through its centre.", figure)


def _build_eigenvalue_plot(selection: PlotSelection) -> Iterator[Element]:
    trials, curves = selection.trials, []
    for scene in selection.scenes:
        rows = selection.select_rows(scene, selection.get_featured_cleaners(scene)[0])
        if (values := trials.stack_spectra(rows, "eigenvalues", _MAX_EIGENVALUES)) is not None:
            suggested = rows["suggested_modes"].dropna()
            suffix = f" ({suggested.median():g} modes suggested)" if len(suggested) else ""
            values = np.where(values > 0, values, np.nan)
            curves.append(Curve(trials.format_scene_name(scene) + suffix, np.arange(1.0, values.shape[1] + 1), values))
    if curves:
        panel = Panel("Channel covariance of the data", curves, "Eigenvalue [mK²]", "Mode", log_x=False)
        caption = f"The foreground's modes are those above the level of the signal and noise. {BAND_CAPTION}"
        yield Plot("eigenvalues", "Eigenvalue spectrum", caption, draw_curves([panel]))
