"""Assembly of a report: the order of its sections, its figure files and its HTML."""

import base64
import io
import re
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fgsweep.core.figures import freeze_layout
from fgsweep.errors import InputError
from fgsweep.plots.selection import PlotSelection
from fgsweep.report import cleaner_settings, correction, inputs, provenance, ranking, scene_settings, spectra
from fgsweep.report.elements import Element, Plot
from fgsweep.results.source import SweepSource

type FigureCallback = Callable[[Plot, bytes], None]

_DPI, _CSS_PX_PER_IN = 150, 105
_TRIAL_STATES = ("queued", "running", "done", "failed", "cancelled")
_MATPLOTLIB_LOCK = threading.Lock()
"""matplotlib's mathtext parser is global, and not thread-safe."""


def write_report(source: SweepSource, output_directory: Path) -> Path:
    """Write `report.html` and each figure as PNG and PDF, and return the path of the HTML file."""

    def save_figure(plot: Plot, png: bytes) -> None:
        (output_directory / f"{plot.name}.png").write_bytes(png)
        plot.figure.savefig(output_directory / f"{plot.name}.pdf", dpi=2 * _DPI, metadata={"CreationDate": None})

    html_file = output_directory / "report.html"
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        html_file.write_text(render_report(source, save_figure), encoding="utf-8")
    except OSError as error:
        message = f"The report cannot be written in {output_directory}: {error}. Choose another directory."
        raise InputError(message) from None
    return html_file


def render_report(source: SweepSource, on_figure: FigureCallback | None = None) -> str:
    """Return the report as HTML, and call `on_figure` with each plot and its PNG."""
    info, selection = source.read_info(), PlotSelection(source)
    with _MATPLOTLIB_LOCK:
        sections = {
            name: [_render_element(element, on_figure) for element in elements]
            for name, elements in _build_sections(selection, source)
        }
    state_counts = selection.table["state"].value_counts()
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["inline_code"] = _render_inline_code
    return environment.get_template("page.html").render(
        sweep=info,
        state_counts={state: state_counts[state] for state in _TRIAL_STATES if state in state_counts},
        sky_names=provenance.list_sky_names(selection),
        seed_count=selection.table["seed"].nunique(),
        scene_count=len(selection.trials.scenes),
        drawn_scene_count=len(selection.scenes),
        sections={name: elements for name, elements in sections.items() if elements},
        version=version("fgsweep"),
    )


def _build_sections(selection: PlotSelection, source: SweepSource) -> Iterator[tuple[str, Iterator[Element]]]:
    if selection.scenes:
        yield "Ranking", ranking.build_ranking_section(selection)
        yield "Number of modes", correction.build_mode_scan_section(selection)
        yield "Loss correction", correction.build_section(selection)
        yield "Scores", ranking.build_score_tables(selection)
        yield "Spectra", spectra.build_section(selection)
        yield "Cleaner settings", cleaner_settings.build_section(selection)
        yield "Scene settings", scene_settings.build_section(selection)
        yield "The sky", inputs.build_section(selection, source)
    yield "Failures", provenance.build_failure_section(selection, source)
    yield "Record", provenance.build_provenance_section(selection, source)


def _render_inline_code(text: str) -> Markup:
    """Escape `text`, and convert each `backtick span` to a code element."""
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def _render_element(element: Element, on_figure: FigureCallback | None) -> dict[str, Any]:
    """Return the template variables of `element`. A figure is replaced by its PNG, so that it can be freed."""
    fields = element._asdict()
    if isinstance(element, Plot):
        figure, buffer = freeze_layout(fields.pop("figure"), _DPI), io.BytesIO()
        figure.savefig(buffer, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
        if on_figure:
            on_figure(element, buffer.getvalue())
        width, height = (figure.get_size_inches() * _CSS_PX_PER_IN).round().astype(int)
        fields.update(png=base64.b64encode(buffer.getvalue()).decode(), width=width, height=height)
    return fields
