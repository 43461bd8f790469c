"""The figures and tables of each kind of sweep. Most tests are marked `full`, because figures are slow to draw."""

import numpy as np
import pytest

from fgsweep.errors import InputError
from fgsweep.plots.selection import PlotSelection
from fgsweep.report import render_report, write_report
from fgsweep.report.ranking import build_score_tables
from tests.report.report_parser import ParsedReport, parse_numbers
from tests.report.surveys import import_survey
from tests.services import Service

SIMULATION_FIGURES = {"best", "power", "ratio-2d", "galaxies", "maps-1", "foregrounds", "beam-1", "eigenvalues"}
UNSOLVABLE = {"method": "kpca", "kernel": "poly", "degree": 10, "gamma": [1e9, 1e10]}
MARKUP = '<script>alert("x")</script>\n</title> $\\oops$ {{ 7 * 7 }} & =1'


def run_and_parse_report(client, **spec):
    return ParsedReport(render_report(client.submit({"resolution": 20, "seed": 701} | spec).wait().source))


@pytest.fixture(scope="module")
def report(service, grid_sweep):
    response = service.http.get(f"/sweeps/{grid_sweep.id}/report")
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    return ParsedReport(response.text)


def test_grid_report_has_expected_figures_and_no_external_urls(report):
    setting_figures = {
        "heat-map_error",
        "heat-deviation",
        "setting-pca-modes",
        "setting-kpca-modes",
        "setting-kpca-epsilon",
    }
    assert sorted(report.figures) == sorted(SIMULATION_FIGURES | setting_figures | {"ranking", "pareto"})
    assert all(url.startswith(("data:image/png;base64,", "#")) for url in report.urls)
    assert "Cleaned by" in report.text  # although it was not kept
    assert "physics" in [row["Component"] for row in report.get_table("Provenance")]


def test_report_tables_match_sweep_results(report, grid_sweep):
    errors = grid_sweep.results(where=["cleaner.method=pca", "cleaner.modes=3"])["map_error"]
    [row] = [row for row in report.get_table("Scores: synthetic sky, 20 pixels") if row["Cleaner"] == "pca modes=3"]
    assert parse_numbers(row["Map error"]) == pytest.approx([errors.mean(), errors.std()], abs=5e-4)
    winner, second, *_ = report.get_table("Ranking")
    ranked = grid_sweep.ranking()["groups"][0]["candidates"][1]
    assert (winner["Verdict"], second["Verdict"] == "tie") == ("best", ranked["tie"])
    assert parse_numbers(second["95% interval"]) == pytest.approx(ranked["interval"], rel=0.05, abs=5e-4)


def test_score_table_lists_each_cleaner_once_and_only_its_automatic_settings(client):
    parts = [{}, {"resolution": 16, "cleaner": {"method": "pca", "modes": list(range(1, 14))}}, {"resolution": 16}]
    cleaners = [{"method": "ica", "modes": 3}, {"method": "logpoly", "degree": "auto"}]
    sweep = client.submit({"resolution": 12, "seed": 701, "cleaner": cleaners, "parts": parts}).wait()
    table = next(build_score_tables(PlotSelection(sweep.source)))
    ica, logpoly, pca = [dict(zip(table.header, row, strict=True)) for row in table.rows][:3]
    assert len({row[0] for row in table.rows}) == len(table.rows)
    assert (ica["Cleaner"], ica["Best of its method by"]) == ("ica modes=3", "map_error, deviation")
    [degree] = sweep.results(["resolution=16", "method=logpoly"])["degree_used"]
    assert [row["Automatic settings"] for row in (ica, logpoly, pca)] == ["", f"degree={degree:g}", ""]


def test_write_report_saves_each_figure_as_png_and_pdf(client, tmp_path):
    sweep = client.submit({"resolution": 20, "seed": 701, "cleaner": "pca"}).wait()
    file = write_report(sweep.source, directory := tmp_path / "new" / "report")
    assert set(ParsedReport(file.read_text(encoding="utf-8")).figures) == SIMULATION_FIGURES
    assert len(list(directory.iterdir())) == 2 * len(SIMULATION_FIGURES) + 1
    for name in SIMULATION_FIGURES:
        assert (directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (directory / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match="cannot be written"):
        write_report(sweep.source, file)


def test_failed_sweep_lists_causes_and_escapes_its_name(client, http):
    sweep = client.submit({"name": MARKUP, "resolution": 20, "seed": 701, "cleaner": UNSOLVABLE}).wait()
    response = http.get(f"/sweeps/{sweep.id}/report")
    assert response.text == render_report(sweep.source)
    report = ParsedReport(response.text)
    [cause] = report.get_table("Failed trials")
    [gamma] = parse_numbers(cause["For example"].partition("gamma=")[2].split()[0])
    assert (cause["Cause"], cause["Trials"]) == (sweep.results(f"cleaner.gamma={gamma}")["error_message"][0], "2")
    assert (report.figures, "script" in report.tags, report.text.count(MARKUP)) == ([], False, 2)


def test_report_of_unknown_sweep_returns_404(http):
    assert http.get("/sweeps/nothing/report").status_code == 404


@pytest.mark.full
def test_file_names_are_escaped_in_errors_and_figures(service, real_sky):
    names = [f"<img src=x>$\\oops{i}$.h5" for i in range(3)]
    for name in names[:2]:
        (service.sky_dir / name).write_bytes((real_sky / "gsm2016_components_lowres.h5").read_bytes())
    (service.sky_dir / names[2]).write_text("not a map")
    report = run_and_parse_report(
        service.client, foreground={"model": "gsm2016", "detail": "low", "file": names}, cleaner="pca"
    )
    assert names[2] in report.get_table("Failed trials")[0]["Cause"]
    assert "x" not in report.urls
    assert "effect-foreground" in report.figures
    assert f"Scores: GSM2016 (5° version), 20 pixels, foreground.file={names[0]}" in report.tables


@pytest.mark.full
def test_each_scene_axis_has_a_comparison_figure(client):
    parts = [{"resolution": [20, 24]}, {"mask": True}, {"resmooth_deg": 4}, {"systematics": {"leakage": 0.01}}]
    sweep = client.submit({"resolution": 20, "seed": [701, 702], "cleaner": "pca", "parts": parts}).wait()
    report, added = ParsedReport(render_report(sweep.source)), ("mask", "resmooth_deg", "systematics")
    expected = {"effect-resolution", *(f"{kind}-{block}" for kind in ("effect", "change") for block in added)}
    assert set(report.figures) == SIMULATION_FIGURES | expected
    baseline = ["resolution=20", "mask.sources=null", "resmooth_deg=null"]
    clean, leaky = (sweep.results([*baseline, f"systematics.leakage={x}"], "seed")["map_error"] for x in (0, 0.01))
    [row] = report.get_table("The effect of systematics")
    assert parse_numbers(row["map_error"]) == pytest.approx([(leaky - clean).mean(), (leaky - clean).std()], 0.05, 5e-4)


@pytest.mark.full
def test_search_with_mocks_has_progress_and_corrected_spectra(client):
    cleaners = [{"method": "pca", "modes": {"min": 2, "max": 4}}, {"method": "logpoly", "degree": {"min": 2, "max": 3}}]
    report = run_and_parse_report(client, cleaner=cleaners, measure={"mocks": 3}, search={"holdout_seed": [702, 703]})
    assert {"search", "ranking", "transfer", "transfer-2d", "corrected", "corrected-cross", "null-tests"} <= set(
        report.figures
    )
    assert [row["Seeds"] for row in report.get_table("Scores")] == ["2", "2"]


@pytest.mark.full
@pytest.mark.parametrize("mocks", [0, 3])
def test_survey_report_omits_figures_that_need_the_truth(client, tmp_path, mocks):
    spec = import_survey(client, tmp_path, f"report{mocks}-") | {"cleaner": {"method": "pca", "modes": [2, 3]}}
    report = ParsedReport(render_report(client.submit(spec | {"measure": {"mocks": mocks}}).wait().source))
    common = {"best", "methods", "band-power", "setting-pca-modes", "maps-1", "foregrounds", "beam-1", "eigenvalues"}
    with_mocks = {"ranking", "transfer", "transfer-2d", "corrected", "null-tests"}
    assert set(report.figures) == common | (with_mocks if mocks else set())
    assert ("No ranking" in report.text, f"map {spec['map']}" in report.text) == (not mocks, True)


@pytest.mark.full
def test_report_fetches_only_the_spectra_it_draws(client, monkeypatch):
    hours = np.linspace(0.1, 1, 40).tolist()
    cleaner = {"method": "pca", "modes": list(range(1, 12))}
    sweep = client.submit({"resolution": 12, "noise": {"hours_per_deg2": hours}, "cleaner": cleaner}).wait()
    source, fetched = sweep.source, []
    read_spectra = source.read_spectra
    monkeypatch.setattr(source, "read_spectra", lambda trial: fetched.append(trial) or read_spectra(trial))
    report = ParsedReport(render_report(source))
    assert 0 < len(set(fetched)) == len(fetched) < 60
    assert "Only 12 of the 40 scenes" in report.text
    assert sum(title.startswith("Ranking") for title in report.tables) == 12


@pytest.mark.full
def test_report_does_not_block_without_workers(tmp_path):
    spec = {"resolution": 20, "cleaner": "pca", "keep_cubes": False}
    with Service(tmp_path, FGSWEEP_WORKERS=1) as service:
        service.client.submit(spec).wait()
    with Service(tmp_path, FGSWEEP_WORKERS=0) as service:
        report = ParsedReport(render_report(service.client.submit(spec | {"seed": [0, 1]}).source))
    assert set(report.figures) == SIMULATION_FIGURES
    assert "only the trials that have finished" in report.text
    assert "no worker is running to rebuild it" in report.text
