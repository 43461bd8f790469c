"""`fgsweep run`: submit a sweep, wait for it, and print its ranking."""

import sys
from pathlib import Path
from typing import Annotated

from fgsweep.client import Client, Ranking, Sweep
from fgsweep.client.files import get_table_format
from fgsweep.client.formatting import format_count, format_progress
from service.cli.connection import ServiceRequirement, connect_to_service, format_command_line
from service.cli.console import print_json, print_key_values, print_renderable, print_stderr, print_stdout
from service.cli.options import (
    ClusterOptionGroup,
    JsonOption,
    OverridesOption,
    SpecArgument,
    declare_option,
)
from service.cli.output_files import check_files_writable, make_file_stem
from service.cli.progress import get_exit_code, show_progress
from service.cli.signals import SignalInterrupt, defer_signals
from service.cli.spec_loading import read_spec, validate_spec

_RANKING_SIZE, _MAX_PRINTED_SCENES = 5, 6
_FIGURE_DPI = 150


def run_sweep(
    connection: ClusterOptionGroup,
    spec: SpecArgument,
    overrides: OverridesOption = None,
    output: Annotated[
        Path | None, declare_option("--output", "FILE", "Write every result to a .csv or .parquet.")
    ] = None,
    figure: Annotated[
        Path | None, declare_option("--figure", "FILE", "The figure's file. Default: NAME-ID.png.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a sweep, then rank its cleaners and draw the best."""
    body = read_spec(spec, overrides)
    if output:
        get_table_format(output)
    check_files_writable(output, figure)
    if not connection.url:
        validate_spec(body)
    with connect_to_service(connection, ServiceRequirement.RUN) as client:
        sweep = _submit_and_wait(client, body)
        if output:
            client.save_results(output, sweep.id)
        ranking = sweep.ranking(top=_RANKING_SIZE)
        if not as_json:
            _print_ranking(ranking, format_command_line(connection, "results", sweep.id, "--rank"))
            _print_survey_diagnostics(sweep, ranking)
        print_stderr(*sweep.get_warning_lines())
        figure_file = _save_figure(sweep, figure) if (done_count := sweep.status["counts"]["done"]) else None
    if as_json:
        print_json(sweep.status | {"ranking": ranking, "figure": figure_file and str(figure_file)})
    elif done_count:
        print_stdout("")
        print_key_values(
            Figure=figure_file, Results=output, Full_report=format_command_line(connection, "report", sweep.id)
        )
    sys.exit(get_exit_code(sweep))


def _submit_and_wait(client: Client, body: bytes) -> Sweep:
    sweep = None
    try:
        with defer_signals():
            sweep = client.submit(body)
        show_progress(sweep, preload_modules=["sweeps.ranking.ranker", "fgsweep.plots", "fgsweep.core.figures"])
    except SignalInterrupt:
        if sweep:
            print_stderr(f"Stopped with {format_progress(sweep.cancel().status)}. The same command resumes it.")
        raise
    return sweep


def _print_ranking(ranking: Ranking, command: str) -> None:
    print_renderable(Ranking(ranking, groups=ranking["groups"][:_MAX_PRINTED_SCENES]))
    if omitted_count := len(ranking["groups"][_MAX_PRINTED_SCENES:]):
        print_stdout("", f"{format_count(omitted_count, 'more scene')}: {command}")


def _print_survey_diagnostics(sweep: Sweep, ranking: Ranking) -> None:
    groups = ranking["groups"][:_MAX_PRINTED_SCENES]
    if groups := [group for group in groups if "map" in group["settings"] and group["candidates"]]:
        from service.cli.result_tables import print_survey_diagnostics

        trials = sweep.results("state=done")
        for group in groups:
            print_survey_diagnostics(trials, group)


def _save_figure(sweep: Sweep, file: Path | None) -> Path | None:
    """Save the sweep's figure and return its path. On failure, print the cause and return None."""
    from fgsweep.core.figures import freeze_layout

    file = file or Path(f"{make_file_stem(sweep.name)}-{sweep.id}.png")
    try:
        freeze_layout(sweep.plot(), _FIGURE_DPI).savefig(file, dpi=_FIGURE_DPI)
    except (ValueError, OSError) as error:
        print_stderr(f"No figure: {error}")
        return None
    return file
