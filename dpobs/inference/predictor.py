"""Running a model at its working resolution. Validation, `dpobs test` and `dpobs restore` all use `Predictor`."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from dpobs import plugins
from dpobs.errors import DpobsError
from dpobs.inference.correction import Correction
from dpobs.inference.flat_regions import suppress_flat_regions
from dpobs.inference.flips import average_flips
from dpobs.inference.memory_budget import MemoryBudget
from dpobs.inference.optimize import fold_batch_norms, use_winograd_convolutions
from dpobs.inference.refinement import is_refinable, refine_outputs
from dpobs.inference.tiling import run_tiled
from dpobs.io.decoded_image import check_size
from dpobs.io.exposure import Exposure
from dpobs.io.weights import Weights, WorkingSpace, read_weights
from dpobs.models.loading import build_model_from_tensors
from dpobs.models.restorers import RestorationModel
from dpobs.registry import find_plugin_types
from dpobs.structures import Sample, Size, compute_radial_distance, unstack_batch
from dpobs.utils.image_ops import (
    compute_brightness_gain,
    compute_working_size,
    select_green,
    to_luma,
)
from dpobs.utils.precision import PRECISIONS, autocast_context, resolve_device, uses_bfloat16
from dpobs.utils.resampling import resample, split_into_strips
from dpobs.utils.validation import validate_choice
from dpobs.zoo import find_weights

_MAX_SCALE = 4
_MAX_BRIGHTNESS_PIXELS = 4_000_000  # larger frames are subsampled to match the views' brightness to the image's

type _Cropper = Callable[[slice, slice], Sample]


@dataclass(frozen=True)
class _PassOptions:
    """The settings that all scales and tiles of one prediction share.

    Attributes:
        is_upsampled: Whether the image is larger than the working frame.
        output_device: The device of the sample, to which the outputs are moved.
    """

    use_flips: bool
    prefer_opacity: bool
    is_upsampled: bool
    output_device: torch.device


class Predictor:
    """Runs a model on single samples of any size, resizing and tiling them as needed.

    Args:
        model: The predictor keeps a frozen copy of it, in eval mode and on the same device.
        working: The resolution and tone curve that `model` was trained at.
        precision: "exact" is float32. "fast" folds BatchNorm layers, and uses bfloat16 if the hardware supports it,
            or else Winograd's algorithm for wide convolutions on the CPU.
    """

    def __init__(self, model: RestorationModel, working: WorkingSpace, precision: str) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.working = working
        self.precision = validate_choice("precision", precision, PRECISIONS)
        self.device = next(model.parameters()).device
        if precision == "fast":
            fold_batch_norms(self.model)
        if precision == "fast" and self.device.type == "cpu" and not uses_bfloat16(precision, self.device):
            use_winograd_convolutions(self.model)
        self._memory_budget = MemoryBudget(self.model, precision)

    @classmethod
    def load(cls, model: str | Path | None, device: str | None, precision: str) -> Predictor:
        """Load the predictor of a weights file or a zoo name.

        Args:
            model: A zoo name, a weights file or a checkpoint. None is the default model.
            device: A torch device. None is the GPU if there is one.
            precision: "fast" or "exact".

        Raises:
            DpobsError: If the weights cannot be found, read or built.
        """
        path = find_weights(model)
        return cls.from_weights(read_weights(path), path, device, precision)

    @classmethod
    def from_weights(cls, weights: Weights, path: Path, device: str | None, precision: str) -> Predictor:
        """Like `load`, for `weights` that were already read from `path`."""
        _require_plugins(path, weights)
        model = build_model_from_tensors(weights.model, weights.tensors, path)
        return cls(model.to(resolve_device(device)), weights.working, precision)

    def copy(self) -> Predictor:
        """Return a predictor with a separate model, and therefore a separate recurrent state."""
        return Predictor(self.model, self.working, self.precision)

    @property
    def reads_image(self) -> bool:
        """Whether the model restores a separate `image` input, rather than only the mean of the views."""
        return "image" in self.model.inputs

    @torch.no_grad()
    def __call__(self, sample: Sample) -> Sample:
        """Predict one sample.

        Args:
            sample: `left`, `right`, `image` and any other model inputs, as (C, H, W) tensors in [0, 1].

        Returns:
            `restored` (C, H, W) and `mask` (1, H, W) at the size of `image`, if the model predicts them.

        Raises:
            DpobsError: If the model restores only the mean of the views and `image` has a different channel count.
        """
        if not self.reads_image:
            if len(sample["image"]) != len(sample["left"]):
                raise DpobsError("this model restores the mean of the views, not a color image; set data.picture=False")
            sample = sample | {"image": average_views(sample)}
        correction = self.predict_correction(sample)
        prediction: Sample = {}
        if correction.has_mask:
            prediction["mask"] = correction.compute_mask()
        if correction.has_residual:
            prediction["restored"] = correction.apply(sample["image"])
        return prediction

    @torch.no_grad()
    def predict_correction(
        self,
        sample: Sample,
        scale: float | None = None,
        exposures: Mapping[str, Exposure] | None = None,
        prefer_opacity: bool = False,
        use_flips: bool = False,
    ) -> Correction:
        """Predict the correction of `sample["image"]`.

        Views larger than the working frame are downsampled to it, and the other inputs are resized to match the views.
        The prediction of a model that estimates an opacity then passes through `refine_outputs`.

        Args:
            sample: `left`, `right` and any other model inputs, as (C, H, W) tensors. `image` defaults to the mean of
                the views, which is then never computed at full resolution.
            scale: The factor by which to resize the views, in (0, 4]. None follows `working.frame_width` and,
                for a model that estimates an opacity, the blur of the obstruction.
            exposures: The exposure of every input that must be normalized to [0, 1] in the model's tone curve.
            prefer_opacity: Whether the mask is the obstruction's opacity, if the model estimates that.
            use_flips: Whether to average four flipped passes. A model that is carrying state runs only once.

        Raises:
            DpobsError: If `scale` is out of range or makes the frame too large.
        """
        if scale is not None and not 0 < scale <= _MAX_SCALE:
            raise DpobsError(f"scale {scale:g} is out of range; expected 0 < scale <= {_MAX_SCALE}")
        height, width = compute_working_size(sample["left"].shape[1:], self.working.frame_width, scale)
        check_size(f"the frame at scale {scale}", width, height)
        frame = self.resize_inputs(sample, (height, width))
        crop_frame = self.create_cropper(frame, exposures)
        image = sample.get("image", sample["left"])
        options = _PassOptions(use_flips, prefer_opacity, image.shape[1] > height, image.device)
        inputs, outputs = self._predict_frame(crop_frame, (height, width), options, at_working_scale=scale is None)
        if is_refinable(self.model.inputs, outputs):
            inputs = inputs or self._assemble_inputs(crop_frame, (height, width), image.device, scale is not None)
            inputs = {name: values.to(image.device) for name, values in inputs.items()}
            predict_coarse = partial(self._predict_coarse, options=options) if scale is None else None
            outputs = refine_outputs(inputs, outputs, predict_coarse)
        if prefer_opacity and "opacity" in outputs:
            outputs["mask"] = outputs["opacity"]
        return Correction(outputs, image.shape[1:])

    def resize_inputs(self, sample: Sample, size: Sequence[int]) -> Sample:
        """Return the model's inputs from `sample` at `size`, which is (height, width)."""
        names = list(self.model.inputs)
        if self.reads_image and "image" not in sample:
            names += ["left", "right"]  # `_crop_inputs` averages them
        frame = {name: resample(sample[name], size) for name in dict.fromkeys(names) if name in sample}
        if "radial" in self.model.inputs:  # computed before tiling, because it is relative to the whole frame
            frame["radial"] = compute_radial_distance(Size(size[1], size[0]))
        return frame

    def create_cropper(self, frame: Sample, exposures: Mapping[str, Exposure] | None) -> _Cropper:
        """Return a function from rows and columns of `frame` to normalized inputs on the model's device."""
        view_gain = None
        if self.reads_image and self.model.inputs.get("left") == 1:
            pixel_count = frame["left"][0].numel()
            step = 1 if torch.compiler.is_exporting() else math.ceil((pixel_count / _MAX_BRIGHTNESS_PIXELS) ** 0.5)
            subsampled = self._crop_inputs(frame, slice(None, None, step), slice(None, None, step), exposures)
            view_gain = compute_brightness_gain([subsampled["left"], subsampled["right"]], subsampled["image"])
        return partial(self._crop_inputs, frame, exposures=exposures, view_gain=view_gain)

    def _crop_inputs(
        self,
        frame: Sample,
        rows: slice,
        columns: slice,
        exposures: Mapping[str, Exposure] | None = None,
        view_gain: Tensor | None = None,
    ) -> Sample:
        """Crop `frame`, move the crop to the model's device, and normalize its exposure.

        Args:
            view_gain: If given, the views are reduced to their green channel, and multiplied by it.
        """
        crops = {name: values[:, rows, columns].to(self.device) for name, values in frame.items()}
        if self.reads_image and "image" not in crops:
            crops["image"] = average_views(crops)
        inputs = {name: crops[name] for name in self.model.inputs if name in crops}
        for name, exposure in (exposures or {}).items():
            if name in inputs:
                inputs[name] = exposure.normalize(inputs[name], self.working.gamma)
        if view_gain is not None:
            inputs |= {view: select_green(inputs[view]) * view_gain for view in ("left", "right")}
        return inputs

    def _assemble_inputs(
        self, crop: _Cropper, size: Sequence[int], device: torch.device, use_view_luma: bool
    ) -> Sample:
        """Return the inputs of a whole frame of `size` on `device`, without full-size temporaries.

        Args:
            use_view_luma: Whether to keep only the luma of the views, which suffices for everything but a coarse pass.
        """
        inputs: Sample = {}
        for rows in split_into_strips(size, torch.device("cpu")):
            for name, strip in crop(rows, slice(None)).items():
                values = to_luma(strip) if use_view_luma and name in ("left", "right") else strip
                if name not in inputs:
                    inputs[name] = values.new_empty(len(values), *size, device=device)
                inputs[name][:, rows] = values
        return inputs

    def _predict_frame(
        self, crop: _Cropper, size: Sequence[int], options: _PassOptions, at_working_scale: bool
    ) -> tuple[Sample | None, Sample]:
        """Predict a frame of `size`, and return its inputs, which are None if it ran in tiles, and its outputs."""
        plan = self._memory_budget.plan_frame(size, at_working_scale)
        predict_window = partial(self._predict_window, plan.model, options=options)
        if plan.tiles is not None:
            return None, run_tiled(lambda rows, columns: predict_window(crop(rows, columns)), plan.tiles)
        inputs = crop(slice(None), slice(None))
        return inputs, predict_window(inputs)

    def _predict_coarse(self, inputs: Sample, options: _PassOptions) -> Sample:
        """Predict `inputs` that are already normalized."""
        crop = partial(self._crop_inputs, inputs)
        return self._predict_frame(crop, inputs["image"].shape[1:], options, at_working_scale=True)[1]

    def _predict_window(self, model: RestorationModel, inputs: Sample, options: _PassOptions) -> Sample:
        """Predict one tile, or a frame that is not tiled."""
        run_model = partial(self.run_model, model, is_upsampled=options.is_upsampled)
        use_flips = options.use_flips and not model.is_stateful
        outputs = average_flips(run_model, inputs) if use_flips else run_model(inputs)
        if options.prefer_opacity and "opacity" in outputs:
            outputs.pop("mask", None)  # the opacity replaces it after the refinement
        return {name: values.to(options.output_device) for name, values in outputs.items()}

    def run_model(self, model: RestorationModel, inputs: Sample, is_upsampled: bool) -> Sample:
        """Run `model` on unbatched `inputs`, and convert its prediction to the `outputs` of a `Correction`."""
        with autocast_context(self.precision, self.device):
            prediction = unstack_batch(model({name: values[None] for name, values in inputs.items()}))[0]
        outputs: Sample = {name: prediction[name] for name in ("mask", "hole") if name in prediction}
        if "mask_opacity" in prediction:
            outputs["opacity"] = prediction["mask_opacity"]
        if "restored" in prediction:
            image = inputs["image"] if self.reads_image else average_views(inputs)
            residual = prediction["restored"] - image
            outputs["residual"] = to_luma(residual) if len(image) == 1 else residual
            # `Correction` adds this term back at full resolution. With an opacity, this may be a coarse pass.
            if "detail_gain" in prediction and (is_upsampled or "opacity" in outputs):
                outputs["detail_gain"] = prediction["detail_gain"]
                outputs["residual"] -= prediction["detail_gain"] * image
        return suppress_flat_regions(outputs, inputs, self.working.frame_width)


def average_views(sample: Sample) -> Tensor:
    """Return the mean of `left` and `right`."""
    return (sample["left"] + sample["right"]) / 2


def _require_plugins(path: Path, weights: Weights) -> None:
    """Raise `DpobsError` if the model needs a plugin that is missing. A name in a weights file is never imported."""
    required_sources = weights.recipe.get("plugins")
    if not required_sources:
        return
    plugins.load_installed_plugins()
    missing_types = required_sources.keys() - find_plugin_types(weights.model).keys()
    if not missing_types:
        return
    type_name = min(missing_types)
    source = plugins.ComponentSource(*required_sources[type_name])
    if source in plugins.import_errors:
        remedy = f"it is broken: {plugins.import_errors[source]}"
    elif source.kind == "plugin":
        remedy = "install it"
    else:
        remedy = "import it first, or name its file with --plugin"
    raise DpobsError(f"{path}: its model needs {type_name} from the {source}; {remedy}")
