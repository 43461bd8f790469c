"""Routes that upload, list, preview and delete survey maps."""

import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import BaseModel, ConfigDict, Field

from fgsweep.maps.settings import ImportOptions
from service.dependencies import CONCURRENCY_LIMIT, ServiceContextDependency
from storage import cleanup, surveys
from storage.sql import cube_index

router = APIRouter(prefix="/maps", tags=["maps"])


class Upload(ImportOptions):
    """The files of a map, and the metadata that they lack."""

    model_config = ConfigDict(defer_build=False)

    name: str
    """The name by which specifications refer to the map."""
    file: UploadFile
    weights: UploadFile | None = None
    frequencies: UploadFile | None = None
    truth: UploadFile | None = None
    """The HI signal in the map, if the map is a simulation."""
    foreground: UploadFile | None = None
    noise: UploadFile | None = None
    mocks: list[UploadFile] = Field(default_factory=list)
    """Realisations of the HI signal for the loss correction, one per file."""


class MapList(BaseModel):
    maps: list[dict[str, Any]]


@router.post("", status_code=201, dependencies=CONCURRENCY_LIMIT)
def upload_map(
    context: ServiceContextDependency, upload: Annotated[Upload, Form(media_type="multipart/form-data")]
) -> dict[str, Any]:
    """Store a map, and return a summary of its contents."""
    from fgsweep.maps.reading import read_map

    surveys.validate_map_name(upload.name)
    with TemporaryDirectory(prefix="fgsweep-upload-") as directory:
        # The readers need paths. Client-supplied file names are never used.
        roles = ("weights", "frequencies", "truth", "foreground", "noise")
        paths = {role: _save_upload(getattr(upload, role), Path(directory, role)) for role in roles}
        mocks = [_save_upload(mock, Path(directory, f"mock{index}")) for index, mock in enumerate(upload.mocks)]
        survey_map = read_map(_save_upload(upload.file, Path(directory, "map")), upload, **paths, mocks=mocks)
    return surveys.store_map(context.database, context.store, upload.name, survey_map)


@router.get("")
def list_maps(context: ServiceContextDependency) -> MapList:
    with context.database.read() as connection:
        return MapList(maps=cube_index.list_maps(connection))


@router.get("/{name}/preview", dependencies=CONCURRENCY_LIMIT, response_class=Response)
def preview_map(context: ServiceContextDependency, name: str) -> Response:
    """Return a PNG preview of the map."""
    from fgsweep.core.figures import freeze_layout
    from fgsweep.maps.preview import draw_preview

    figure = freeze_layout(draw_preview(surveys.load_map(context.database, context.store, name)))
    figure.savefig(image := io.BytesIO(), format="png")
    return Response(image.getvalue(), media_type="image/png")


@router.delete("/{name}", status_code=204)
def delete_map(context: ServiceContextDependency, name: str) -> None:
    """Delete a map. The status is 409 if a sweep uses it."""
    cleanup.delete_map(context.database, context.store, name)


def _save_upload(upload: UploadFile | None, path: Path) -> Path | None:
    if upload is None:
        return None
    with upload.file, path.open("wb") as destination:
        shutil.copyfileobj(upload.file, destination, 2**22)
    return path
