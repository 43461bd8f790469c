"""`fgsweep import`. This module is imported only when the command runs, because `ImportOptions` is slow to load."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Argument, Typer

from fgsweep.client.files import write_atomically
from fgsweep.errors import FieldError, SettingsError
from fgsweep.maps.settings import ImportOptions
from service.cli.connection import ConnectionOptions, connect_to_running_service
from service.cli.console import print_json, print_key_values, print_stderr
from service.cli.option_groups import OptionGroup, expand_option_groups
from service.cli.options import (
    TYPER_SETTINGS,
    ConnectionOptionGroup,
    JsonOption,
    declare_flag,
    declare_option,
)
from service.cli.output_files import check_files_writable, make_file_stem
from workers.cluster.forkserver import pause_garbage_collection

app = Typer(**TYPER_SETTINGS)

_SIMULATION_PANEL = "Your own simulation"


def _declare_metadata_option(field_name: str) -> Any:
    """Return the Typer annotation of a field of `ImportOptions`, with that field's description and choices."""
    field, flag = ImportOptions.model_fields[field_name], _format_flag(field_name)
    panel = _SIMULATION_PANEL if field_name.endswith("_dataset") else "Metadata that the file lacks"
    if field.annotation is bool:
        return Annotated[bool | None, declare_flag(flag, field.description, rich_help_panel=panel)]
    literals = [annotation for annotation in get_args(field.annotation) if get_origin(annotation) is Literal]
    choices = [choice for literal in literals for choice in get_args(literal)]
    help_text = f"{field.description} One of {', '.join(choices)}." if choices else field.description
    return Annotated[str | None, declare_option(flag, "VALUE", help_text, rich_help_panel=panel)]


def _declare_component_option(flag: str, help_text: str) -> Any:
    return declare_option(flag, "FILE", help_text, rich_help_panel=_SIMULATION_PANEL)


def _format_flag(field_name: str) -> str:
    return f"--{field_name.replace('_', '-')}"


MetadataOptionGroup = Annotated[
    dict[str, Any], OptionGroup(dict, {name: _declare_metadata_option(name) for name in ImportOptions.model_fields})
]


@app.command("import")
@expand_option_groups
def import_map(
    connection: ConnectionOptionGroup,
    metadata: MetadataOptionGroup,
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="FITS, HDF5, netCDF, Zarr, .npy or .npz; or one FITS file per channel."),
    ],
    name: Annotated[str, declare_option("--name", "NAME", "The name by which specifications refer to the map.")],
    weights: Annotated[Path | None, declare_option("--weights", "FILE", "Hit counts or inverse variances.")] = None,
    frequencies: Annotated[
        Path | None, declare_option("--frequencies", "FILE", "A list of the channels' frequencies.")
    ] = None,
    truth: Annotated[Path | None, _declare_component_option("--truth", "The HI signal in the map.")] = None,
    foreground: Annotated[Path | None, _declare_component_option("--foreground", "The foreground in the map.")] = None,
    noise: Annotated[Path | None, _declare_component_option("--noise", "The noise in the map.")] = None,
    mocks: Annotated[
        list[Path] | None, _declare_component_option("--mock", "An HI realisation for the loss correction. Repeatable.")
    ] = None,
    figure: Annotated[Path | None, declare_option("--figure", "FILE", "A PNG preview. Default: NAME-map.png.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Store a survey map of your own, for use in sweeps."""
    metadata = {field: value for field, value in metadata.items() if value is not None}
    try:
        options = ImportOptions.parse(metadata)
    except SettingsError as error:
        raise SettingsError([FieldError(_format_flag(field), text) for field, text in error.problems]) from None
    figure = figure or Path(f"{make_file_stem(name)}-map.png")
    check_files_writable(figure)
    file = files[0] if len(files) == 1 else _sort_channel_files(files)
    companions: dict[str, Any] = {"weights": weights, "frequencies": frequencies, "mocks": mocks or ()}
    companions |= {"truth": truth, "foreground": foreground, "noise": noise}
    if connection.url and (client := connect_to_running_service(connection)):
        with client:
            summary = client.import_map(file, name, **companions, **metadata)
            client.save_preview(name, figure)
    else:
        summary = _import_locally(connection, name, file, options, companions, figure)
    if as_json:
        print_json(summary | {"figure": str(figure)})
    else:
        _print_summary(summary, figure)
        print_stderr(f"Look at the figure, then write `map: {name}` in a specification.")


def _sort_channel_files(files: list[Path]) -> list[str]:
    """Sort by number, because a shell expands map_*.fits with map_10 before map_2."""
    from fgsweep.maps.formats.channel_files import sort_channel_files

    return sort_channel_files(map(str, files))


def _import_locally(
    connection: ConnectionOptions,
    name: str,
    file: Path | list[str],
    options: ImportOptions,
    companions: dict[str, Any],
    figure: Path,
) -> dict[str, Any]:
    """Write the map directly to the stores. A service would hold a second copy, and load Dask and FastAPI."""
    with pause_garbage_collection():
        from fgsweep.maps.preview import compute_preview_data, draw_preview_data
        from fgsweep.maps.reading import read_map
        from service.config import Config
        from storage import surveys
        from storage.cubes.store import CubeStore
        from storage.sql.database import Database

    config = Config.from_options(**asdict(connection))
    surveys.validate_map_name(name)
    survey_map = read_map(file, options, **companions)
    preview = compute_preview_data(survey_map)
    with closing(Database(config.prepare_database())) as database:
        summary = surveys.store_map(database, CubeStore(config.prepare_cube_store()), name, survey_map)
    del survey_map  # frees memory before matplotlib loads
    with pause_garbage_collection():
        from fgsweep.core.figures import freeze_layout

    with write_atomically(figure) as temporary_file:
        freeze_layout(draw_preview_data(preview)).savefig(temporary_file, format="png")
    return summary


def _print_summary(summary: dict[str, Any], figure: Path) -> None:
    (x, y, channels), (width_deg, height_deg) = summary["shape"], summary["pixel_deg"]
    print_key_values(
        Map=summary["name"],
        Pixels=f"{x} × {y} of {width_deg:.3g}° × {height_deg:.3g}°, {' '.join(summary['coordinates'])}",
        Channels=f"{channels} of {summary['channel_width_mhz']:.4g} MHz, {summary['flagged_channels']} flagged",
        Band="{:.1f}–{:.1f} MHz, z = {:.3f}–{:.3f}".format(*summary["frequency_range_mhz"], *summary["redshift_range"]),
        Observed=f"{summary['observed_area_deg2']:,.0f} deg², {summary['observed_fraction']:.0%} of the voxels",
        Values="{:.5g} to {:.5g} mK, mean {:.5g}".format(*summary["range_mk"], summary["mean_mk"]),
        Weights="as given" if summary["weighted"] else "uniform",
        Truth=("signal, foreground and noise" if summary["has_noise"] else "signal")
        if summary["has_truth"]
        else "none",
        Mocks=summary["mock_count"] or "simulated",
        Figure=figure,
    )
