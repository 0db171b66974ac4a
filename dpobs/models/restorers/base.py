"""The model interface that training and inference use, and `Branch`, the backbone and head that models are built of."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.models.backbones.base import Backbone, build_backbone, run_backbone
from dpobs.registry import HEADS
from dpobs.structures import Sample, is_image
from dpobs.utils.validation import validate_choice

Mode = Literal["loss", "predict"]


class Branch(nn.Module):
    """A backbone and a head, whose output has the resolution of the input.

    If the backbone's `output_stride` exceeds the head's `upscale_factor`, the features are upsampled bilinearly.

    Args:
        in_channels: Channels of the concatenated inputs.
        out_channels: Channels of the head's output.
        backbone: Config of a type in `BACKBONES`.
        head: Config of a type in `HEADS`.

    Raises:
        DpobsError: If the head's output would be larger than the input.
    """

    def __init__(
        self, in_channels: int, out_channels: int, backbone: Mapping[str, Any], head: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.backbone = build_backbone(backbone, in_channels)
        self.head = HEADS.build(head, in_channels=self.backbone.out_channels, out_channels=out_channels)

        # A plugin may declare neither attribute, and is then assumed to match its counterpart.
        output_stride = getattr(self.backbone, "output_stride", None)
        upscale_factor = getattr(self.head, "upscale_factor", None)
        self.feature_scale = output_stride / upscale_factor if output_stride and upscale_factor else 1.0
        if self.feature_scale < 1:
            raise DpobsError(
                f"head {head['type']} has upscale_factor={upscale_factor}, but backbone {backbone['type']} has "
                f"output_stride={output_stride}; choose a head that does not upsample, such as LinearHead"
            )

    def forward(self, inputs: list[Tensor], image: Tensor, *guides: object) -> Tensor:
        """Run the backbone and the head.

        Args:
            inputs: (B, C_i, H, W) tensors, which are concatenated along the channels.
            image: The (B, C, H, W) image that a residual head corrects.
            guides: Extra positional arguments of the backbone.

        Returns:
            The head's (B, out_channels, H, W) output.
        """
        output, _ = self.forward_with_auxiliary(inputs, image, *guides)
        return output

    def forward_with_auxiliary(
        self, inputs: list[Tensor], image: Tensor, *guides: object
    ) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Return the output of `forward` and the backbone's auxiliary outputs."""
        features, auxiliary_outputs, _ = run_backbone(self.backbone, torch.cat(inputs, dim=1), *guides)
        if self.feature_scale > 1:
            features = F.interpolate(features, scale_factor=self.feature_scale, mode="bilinear")
        return self.head(features, image), auxiliary_outputs


class RestorationModel(nn.Module, ABC):
    """Base class of models that map a batch of any size to predictions of that size, such as `restored` and `mask`.

    Subclasses implement `predict`. `forward` handles padding, cropping and grayscale inputs.

    Args:
        inputs: The channel count of every sample tensor that the model reads, by name.

    Attributes:
        accepts_grayscale: Whether `predict` also accepts 1 channel where `inputs` declares 3.
        min_size_multiple: Lower bound of `size_multiple`, for a `predict` that pools outside its backbones.
    """

    accepts_grayscale = False
    min_size_multiple = 1

    def __init__(self, inputs: Mapping[str, int]) -> None:
        super().__init__()
        self.inputs = dict(inputs)

    @property
    def size_multiple(self) -> int:
        """The number by which the height and width in `predict` must be divisible."""
        return max(self.min_size_multiple, *(backbone.size_multiple for backbone in self._find_backbones()))

    @property
    def smallest_size(self) -> int:
        """The minimum height and width in `predict`."""
        return max(getattr(backbone, "smallest_size", Backbone.smallest_size) for backbone in self._find_backbones())

    @property
    def tiles_exactly(self) -> bool:
        """Whether overlapping tiles reproduce the full-frame output."""
        return all(backbone.tiles_exactly for backbone in self._find_backbones())

    @property
    def is_stateful(self) -> bool:
        """Whether a call depends on the previous call, as it does for a recurrent model inside `clip`."""
        return any(module.is_stateful for module in self.modules() if isinstance(module, Backbone))

    @abstractmethod
    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        """Compute predictions for a padded `batch` that holds exactly the tensors in `inputs`. See `forward`."""

    def predict_color(self, batch: Sample) -> Sample:
        """Compute a grayscale model's predictions for a padded `batch` of color images, in "predict" mode.

        Raises:
            DpobsError: If the model does not override this method.
        """
        raise DpobsError(f"{type(self).__name__} takes grayscale views, but got color; pass their green channel")

    def forward(self, batch: Sample, mode: Mode = "predict", requested_outputs: Collection[str] = ()) -> Sample:
        """Pad the inputs, predict, and crop the outputs. Grayscale images are broadcast for a color model.

        Args:
            batch: (B, C, H, W) tensors in [0, 1], by name.
            mode: "loss" computes the outputs that training supervises. "predict" computes those of inference, and lets
                a grayscale model take color images.
            requested_outputs: The outputs that the losses read. In "loss" mode, the model may skip any other.

        Returns:
            (B, C, H, W) predictions by name. An auxiliary output may have a lower resolution.

        Raises:
            DpobsError: If `mode` is unknown, an input is missing, or a grayscale model cannot take a color batch.
        """
        validate_choice("mode", mode, ("loss", "predict"))
        for name in self.inputs:
            if name not in batch:
                raise DpobsError(f"the model reads '{name}', but the data has only: {', '.join(batch)}")
        has_excess_channels = any(batch[name].shape[1] > channels for name, channels in self.inputs.items())
        if has_excess_channels and mode == "loss":
            raise DpobsError("the model is grayscale but the data is color; change model.channels or data.colour")

        height, width = batch[next(iter(self.inputs))].shape[2:]
        padded_height, padded_width = self._compute_padded_size(height, width)
        inputs = {}
        for name, channels in self.inputs.items():
            tensor = _pad_edges(batch[name], padded_height - height, padded_width - width)
            if not self.accepts_grayscale:
                tensor = tensor.expand(-1, 3 if has_excess_channels and is_image(name) else channels, -1, -1)
            inputs[name] = tensor
        outputs = self.predict_color(inputs) if has_excess_channels else self.predict(inputs, mode, requested_outputs)
        return {name: _crop_output(output, height, width, padded_height) for name, output in outputs.items()}

    @contextmanager
    def clip(self) -> Iterator[None]:
        """Treat the calls inside the context as consecutive video frames. This affects only recurrent backbones."""
        backbones = [module for module in self.modules() if isinstance(module, Backbone)]
        for backbone in backbones:
            backbone.set_clip_mode(True)
        try:
            yield
        finally:
            for backbone in backbones:
                backbone.set_clip_mode(False)

    def load_strict(self, tensors: Mapping[str, Tensor], source: object) -> None:
        """Load a state dict whose keys and shapes match the model's exactly.

        Args:
            tensors: The state dict.
            source: The file that error messages name.

        Raises:
            DpobsError: For the first key that is missing, unexpected, of the wrong shape or not finite.
        """
        model_tensors = self.state_dict()
        for key in sorted(model_tensors.keys() | tensors.keys()):
            expected = tuple(model_tensors[key].shape) if key in model_tensors else "absent"
            actual = tuple(tensors[key].shape) if key in tensors else "absent"
            if actual != expected:
                raise DpobsError(f"{source}: does not match the model; {key} is {actual} there and {expected} here")
            if not tensors[key].isfinite().all():
                raise DpobsError(f"{source}: {key} holds NaN or infinite values")
        self.load_state_dict(tensors)

    def _find_backbones(self) -> list[Any]:
        """Return all backbones. A plugin's need not subclass `Backbone`, so they are identified by `size_multiple`."""
        return [
            module
            for module in self.modules()
            if not isinstance(module, RestorationModel) and hasattr(module, "size_multiple")
        ]

    def _compute_padded_size(self, height: int, width: int) -> tuple[int, int]:
        if not torch.compiler.is_exporting():  # comparing a symbolic size would specialize the traced graph
            smallest_size = self.smallest_size
            height = max(height, smallest_size)
            width = max(width, smallest_size)
        multiple = self.size_multiple
        return _divide_ceil(height, multiple) * multiple, _divide_ceil(width, multiple) * multiple


def _divide_ceil(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def _pad_edges(tensor: Tensor, bottom: int, right: int) -> Tensor:
    """Replicate the bottom and right edges. A traced graph always pads, because its sizes are symbolic."""
    if torch.compiler.is_exporting() or bottom or right:
        return F.pad(tensor, (0, right, 0, bottom), "replicate")
    return tensor


def _crop_output(output: Tensor, height: int, width: int, padded_height: int) -> Tensor:
    """Remove the padding from `output`, which may have a lower resolution than the input unless it is traced."""
    if torch.compiler.is_exporting():
        return output[..., :height, :width]
    stride = padded_height // output.shape[2]
    return output[..., : _divide_ceil(height, stride), : _divide_ceil(width, stride)]
