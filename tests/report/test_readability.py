"""Figures and captions that must stay legible, and must not mislead."""

import itertools

import numpy as np
import pytest

from fgsweep.core.figures import freeze_layout
from fgsweep.plots.curves import Curve, Panel, draw_curves
from fgsweep.plots.images import Image, draw_maps
from fgsweep.plots.scores import ParetoPanel, ScatterSeries, draw_pareto_fronts
from fgsweep.plots.selection import PlotSelection
from fgsweep.report import cleaner_settings, inputs, render_report
from tests.report.report_parser import ParsedReport
from tests.report.surveys import MODE_COUNTS, import_survey, run_mode_scan


def render_figures(sweep):
    """Return the parsed report, and its matplotlib figures by name."""
    figures = {}
    html = render_report(sweep.source, lambda plot, _: figures.setdefault(plot.name, plot.figure))
    return ParsedReport(html), figures


def has_overlap(labels):
    return any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.pairwise(labels))


@pytest.fixture(scope="module")
def survey(service, tmp_path_factory):
    return import_survey(service.client, tmp_path_factory.mktemp("survey"), "readability")


def test_slightly_negative_bins_do_not_flatten_a_spectrum():
    powers = np.geomspace(1e3, 1e-2, 46)
    powers[[-3, -1]] = -0.005
    [axes] = draw_curves([Panel("", [Curve("", np.linspace(0.01, 0.5, 46), powers[None])], "")]).axes
    heights = (axes.transData + axes.transAxes.inverted()).transform([(0.1, power) for power in [0, *powers]])[:, 1]
    assert np.count_nonzero(abs(heights[1:] - heights[0]) < 0.02) < 8
    assert 0 < heights.min() < heights.max() < 1


def draw_ratio_panels(*maxima):
    curves = [Curve("", np.array([0.01, 0.1]), np.array([[maximum, 0.9]])) for maximum in maxima]
    return draw_curves([Panel("", [curve], "ratio", reference_value=1) for curve in curves]).axes


@pytest.mark.parametrize(("maxima", "scale"), [((1.2, 3), "linear"), ((3, 1.2), "linear"), ((3, 20), "log")])
def test_panels_of_ratios_share_one_y_axis(maxima, scale):
    [(actual_scale, (low, high))] = {(axes.get_yscale(), axes.get_ylim()) for axes in draw_ratio_panels(*maxima)}
    assert actual_scale == scale
    assert low < 0.9 < max(maxima) < high


def test_outlying_panel_does_not_flatten_the_others():
    assert draw_ratio_panels(1e5, 1.2)[1].get_ylim()[1] < 2


def test_scatter_about_zero_is_in_the_linear_range():
    differences = np.array([[-30, 0.3, -0.2, 0.02, -0.01, 0.4, -0.5]])
    [axes] = draw_curves([Panel("", [Curve("", np.arange(1.0, 8), differences)], "", reference_value=0)]).axes
    assert axes.yaxis.get_transform().linthresh == 1


def test_small_residual_map_has_the_colour_range_of_the_signal(rng):
    signal = rng.normal(size=(8, 8))
    figure = draw_maps([Image("signal", signal, "mK"), Image("residual", signal / 10, "mK", signal)], (1, 1))
    assert figure.axes[0].images[0].get_clim() == figure.axes[1].images[0].get_clim()


def test_pareto_ticks_do_not_overlap():
    series = ScatterSeries("pca", 0, np.array([0.208, 0.228]), np.array([0.5, 0.9]))
    figure = draw_pareto_fronts([ParetoPanel("", [series], np.array([[0.208, 0.5]]))] * 2)
    figure.draw_without_rendering()
    assert not has_overlap(figure.axes[0].get_xticklabels())


def test_long_titles_that_differ_only_at_the_end_are_not_truncated():
    prefix = (
        "GSM2016 (5° version), 150 pixels, noise.hours_per_deg2=0.25 systematics.leakage=0.001 beam.model=gaussian "
    )
    figure = draw_curves([Panel(f"{prefix} resmooth_deg={value}", [], "") for value in (1, 2, 3)])
    assert [axes.get_title()[-14:] for axes in figure.axes] == [f"resmooth_deg={value}" for value in (1, 2, 3)]


@pytest.mark.full
def test_heat_map_ticks_do_not_overlap_and_failed_cells_are_marked(client):
    epsilon = {"start": 1, "stop": 100, "num": 6, "log": True}
    cleaner = {"method": "kpca", "kernel": "rbf", "epsilon": epsilon, "modes": [2, 3], "pre_clean": 2}
    sweep = client.submit({"resolution": 16, "cleaner": cleaner}).wait()
    source, table = sweep.source, sweep.results(sort=["cleaner.epsilon", "cleaner.modes"])
    table.loc[3, "state"] = "failed"
    source.read_results = lambda: table
    plot = next(cleaner_settings.build_section(PlotSelection(source)))
    assert plot.name == "heat-map_error"
    axes = freeze_layout(plot.figure).axes[0]
    labels = axes.get_xticklabels()
    assert [label.get_text() for label in labels] == ["1", "2.51", "6.31", "15.8", "39.8", "100"]
    assert not has_overlap(labels)
    assert axes.lines[0].get_xydata().tolist() == [[1, 1]]


@pytest.mark.full
def test_every_beam_of_a_sweep_is_drawn(client):
    source = client.submit({"resolution": 16, "cleaner": "pca", "beam": ["katbeam", "gaussian"]}).wait().source
    plots = [plot for plot in inputs.build_section(PlotSelection(source), source) if plot.name.startswith("beam")]
    assert [(plot.name, plot.title.split()[2]) for plot in plots] == [("beam-1", "katbeam"), ("beam-2", "gaussian")]


@pytest.mark.full
def test_survey_report_overlays_every_mode_count_and_marks_the_recommended_one(client, survey):
    sweep = run_mode_scan(client, survey)
    best = sweep.ranking()["groups"][0]["candidates"][0]["settings"]["cleaner.modes"]
    report, figures = render_figures(sweep)
    labels = [text.get_text() for text in figures["corrected"].legends[0].get_texts()]
    assert labels[:8] == [f"pca modes={count}" + " (recommended)" * (count == best) for count in MODE_COUNTS]
    assert len(figures["corrected"].axes[0].collections) == len(MODE_COUNTS)  # the error bars
    for axes in figures["band-power"].axes:
        assert [text.get_position()[0] for text in axes.texts if text.get_text() == "recommended"] == [best]
    assert "null-tests" in figures
    [trial] = sweep.results(where=[f"cleaner.modes={best}"])["trial"]
    corrected = client.spectra(trial)["power_corrected"].dropna("k")
    points = figures["best"].axes[0].lines[-1].get_ydata()
    assert points[np.isfinite(points)] == pytest.approx(corrected.to_numpy())
    reasons = [row["Reason"] for row in report.get_table("Unrecoverable bins") if row["Cleaner"] == "pca modes=1"]
    assert any("residual foreground" in reason for reason in reasons)
    assert len(report.get_table("Amplitudes")) == len(MODE_COUNTS)


@pytest.mark.full
def test_one_mock_promises_no_error_bars_and_backticks_become_code(client, survey):
    report, _ = render_figures(
        client.submit(survey | {"cleaner": {"method": "pca", "modes": 4}, "measure": {"mocks": 1}}).wait()
    )
    assert "corrected" in report.figures
    assert "Bars are" not in report.text
    assert "`" not in report.text
