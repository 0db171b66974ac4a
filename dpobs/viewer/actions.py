"""The operations behind the page's requests. They keep no results, so a reply depends only on its request."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from torch import Tensor

import dpobs
from dpobs.errors import DpobsError
from dpobs.inference.view_order import ViewOrder
from dpobs.io.capture import Capture, read_capture, read_display_image
from dpobs.io.encoding import CAMERAS, TRANSFERS, to_uint8
from dpobs.io.images import DecodedImage, encode_image
from dpobs.io.metadata import METADATA_POLICIES
from dpobs.utils.validation import validate_choice
from dpobs.viewer import images
from dpobs.viewer.catalog import format_model_slug, list_models
from dpobs.viewer.rendering import SAMPLE_PRESETS, list_obstructions, load_embedded_photo, render_obstruction
from dpobs.viewer.schemas import RenderOptions, Stroke
from dpobs.zoo import DEFAULT_MODEL

_MAX_LOADED_MODELS = 2
_MAX_STEM_BYTES = 120  # leaves room for the model and the suffix in a 255-byte file name
_MAX_UPLOAD_NAME_BYTES = 255
# The upload fields, and how error messages refer to them.
_UPLOAD_LABELS = {"left": "left view", "right": "right view", "image": "color image", "photo": "photo"}


class Upload(NamedTuple):
    """A file of a request."""

    filename: str
    stream: BinaryIO


class Reply(NamedTuple):
    """The JSON-serializable `metadata` of a response, and its `files` as (file name, content) by field name."""

    metadata: dict[str, Any]
    files: dict[str, tuple[str, bytes]]


class Actions:
    """The request handlers, independent of HTTP.

    Args:
        root_directory: Holds the uploads of a request while it runs.
        user_models: Model names or weights files to add to the list. The first one is the default.
        device: A torch device. None selects the GPU if one is available.
        precision: "fast" or "exact", as in `dpobs.load`.

    Attributes:
        models: The models that the page offers.
        default_model: The name of the model that is selected at first.
        load: `dpobs.load` with an LRU cache.
    """

    def __init__(self, root_directory: Path, user_models: list[str], device: str | None, precision: str) -> None:
        self._root_directory = root_directory
        self.models = list_models(user_models)
        self.default_model = user_models[0] if user_models else DEFAULT_MODEL
        self.load = lru_cache(_MAX_LOADED_MODELS)(partial(dpobs.load, device=device, precision=precision))

    def list_choices(self) -> dict[str, Any]:
        """Return the options, ranges and defaults of the page's controls."""
        return {
            "models": [entry._asdict() for entry in self.models],
            "defaultModel": self.default_model,
            "samples": list(SAMPLE_PRESETS),
            "selects": {
                "camera": list(CAMERAS),
                "transfer": list(TRANSFERS),
                "axis": ["x", "y"],
                "metadata": list(METADATA_POLICIES),
                "obstruction": list_obstructions(),
            },
            "renderFields": RenderOptions.model_json_schema()["properties"],
        }

    @contextmanager
    def store_uploads(self, uploads: Mapping[str, Upload]) -> Iterator[dict[str, str]]:
        """Write `uploads` to a temporary directory, and yield their paths by field name.

        Raises:
            DpobsError: For a `DpobsError` or an `OSError` in the block, with labels in place of the temporary paths.
        """
        with tempfile.TemporaryDirectory(dir=self._root_directory) as directory:
            try:
                yield {field: _write_upload(Path(directory), field, upload) for field, upload in uploads.items()}
            except (DpobsError, OSError) as error:
                message = str(error)
                for field, label in _UPLOAD_LABELS.items():
                    message = message.replace(f"{Path(directory, field)}{os.sep}", f"{label} ")
                raise DpobsError(message) from None

    def preview(
        self, left: str | None, right: str | None, image: str | None, decode_options: Mapping[str, Any]
    ) -> Reply:
        """Return the file `display`: the image that `restore` would restore for the same arguments."""
        capture = _read_uploaded_capture(left, right, image, decode_options)
        display = images.draw_display_image(capture, capture.to_image(capture.image))
        height, width = display.shape[:2]
        return Reply({"width": width, "height": height}, {"display": ("input.bmp", images.encode_bitmap(display))})

    def restore(
        self,
        left: str | None,
        right: str | None,
        image: str | None,
        model: str,
        decode_options: Mapping[str, Any],
        strength: float = 1,
        strokes: Sequence[Stroke] = (),
    ) -> Reply:
        """Restore a capture.

        Args:
            left: The path of the left view, a raw file or a two-page TIFF.
            right: The path of the right view.
            image: The path of a color image of the same capture.
            model: The name of an element of `models`.
            decode_options: Keyword arguments of `read_capture`.
            strength: Scales the correction, from 0 to 1.
            strokes: Cover the pixels that must not change.

        Returns:
            The messages of `dpobs restore`, the files `download` and `display` and, where the model and the capture
            provide them, `mask`, `disparity` and `flicker`.

        Raises:
            DpobsError: If a required file is missing, or a file or an argument is invalid.
        """
        validate_choice("model", model, (entry.name for entry in self.models))
        capture = _read_uploaded_capture(left, right, image, decode_options)
        restorer = self.load(model)
        if "left" in restorer.predictor.model.inputs:
            _require_two_views(capture)
        protect = images.draw_strokes(capture, strokes) if strokes else None
        result = restorer.restore(capture, strength=strength, protect=protect)

        filename = f"{_get_stem(image or left)}_restored_{format_model_slug(model)}{result.decoded.lossless_suffix}"
        files = {
            "download": (filename, encode_image(Path(filename), result.decoded)),
            "display": ("restored.bmp", images.encode_bitmap(images.draw_display_image(capture, result.decoded))),
        }
        if result.mask is not None:
            files["mask"] = ("mask.bmp", images.encode_bitmap(images.draw_mask(result)))
        if result.view_order is ViewOrder.SWAPPED:  # the disparity map shows the order that was used
            capture = replace(capture, left=capture.right, right=capture.left)
        if capture.has_two_views:
            views = images.downscale_views(capture)
            files["disparity"] = ("disparity.bmp", images.encode_bitmap(images.draw_disparity(capture, views)))
            files["flicker"] = ("flicker.png", images.encode_flicker_animation(capture, views))

        height, width = result.decoded.pixels.shape[:2]
        metadata = {
            "model": model,
            "summary": result.summary,
            "foundObstruction": result.found_obstruction,
            "suggestsSwap": result.view_order is ViewOrder.SUSPECT,
            "isBrightened": result.needs_preview,
            "format": f"{width}×{height}, {8 * result.decoded.pixels.itemsize}-bit",
            "decoding": capture.describe_views(),
        }
        return Reply(metadata, files)

    def render_preset(self, name: str) -> Reply:
        """Render the sample `SAMPLE_PRESETS[name]`. The reply is that of `obstruct_photo`."""
        preset = SAMPLE_PRESETS[validate_choice("sample", name, SAMPLE_PRESETS)]
        options = RenderOptions(obstruction=preset.obstruction, distance=preset.distance)
        return _render_capture(load_embedded_photo(preset.photo_name), preset.photo_name, options)

    def obstruct_photo(self, photo_path: str | None, options: RenderOptions) -> Reply:
        """Render an obstruction over the image at `photo_path`, or over an embedded photo if that is None.

        Returns:
            The files `left`, `right`, `combined` and `flicker`, and a `description` that states any downscaling.
        """
        photo = read_display_image(Path(photo_path)) if photo_path else load_embedded_photo()
        return _render_capture(photo, _get_stem(photo_path), options)


def _write_upload(directory: Path, field: str, upload: Upload) -> str:
    """Write `upload` to a subdirectory named `field`. It keeps its name, since the suffix identifies raw files."""
    filename = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", upload.filename).strip(". ") or "unnamed"
    filename = filename.encode()[-_MAX_UPLOAD_NAME_BYTES:].decode(errors="ignore")
    path = directory / validate_choice("upload field", field, _UPLOAD_LABELS) / filename
    path.parent.mkdir()
    with path.open("wb") as file:
        shutil.copyfileobj(upload.stream, file)
    return str(path)


def _get_stem(path: str | None) -> str:
    return Path(path or "photo").stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


def _read_uploaded_capture(
    left: str | None, right: str | None, image: str | None, decode_options: Mapping[str, Any]
) -> Capture:
    if not left:
        raise DpobsError("no left view; add a left and a right view, or select a sample")
    return read_capture(left, right, image, **decode_options)


def _require_two_views(capture: Capture) -> None:
    """Like `Capture.require_two_views`, whose messages recommend a config that the page cannot offer."""
    if not capture.has_two_views:
        raise DpobsError("no right view; this model reads both views, so add the right view of the same capture")
    try:
        capture.require_two_views()
    except DpobsError:
        raise DpobsError(f"{capture.view_names} are identical; add the two views of a dual-pixel capture") from None


def _render_capture(photo: Tensor, stem: str, options: RenderOptions) -> Reply:
    sample = render_obstruction(photo, **options.model_dump())
    height, width = sample["left"].shape[1:]
    description = f"{options.obstruction} at {options.distance:g} m, rendered at {width}×{height}"
    if photo.shape[1:] != (height, width):
        description += f"; the photo was downscaled from {photo.shape[2]}×{photo.shape[1]}"

    capture = read_capture(sample["left"], sample["right"], axis="x")
    files = {
        "combined": ("combined.bmp", images.encode_bitmap(to_uint8(sample["image"]))),
        "flicker": ("flicker.png", images.encode_flicker_animation(capture, images.downscale_views(capture))),
    }
    for view in ("left", "right"):
        filename = f"{stem}_{options.obstruction.lower()}_{view}.png"
        files[view] = (filename, encode_image(Path(filename), DecodedImage(to_uint8(sample[view]))))
    return Reply({"description": description}, files)
