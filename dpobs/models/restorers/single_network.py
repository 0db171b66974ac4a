"""The base class of restorers that run one network on their concatenated inputs."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.models.restorers.base import Mode, RestorationModel
from dpobs.structures import Sample, Size, compute_radial_distance, is_image
from dpobs.utils.validation import validate_choice


class SingleNetworkModel(RestorationModel):
    """Restores `image`, or the mean of the views if `image` is not an input. `EndToEnd` describes the arguments."""

    def __init__(self, reads: Sequence[str], channels: int, bgr: bool) -> None:
        view_channels = 1 if "image" in reads else channels
        input_channels = {"image": channels, "left": view_channels, "right": view_channels, "radial": 1}
        super().__init__({name: input_channels[validate_choice("input", name, input_channels)] for name in reads})
        if channels not in (1, 3):
            raise DpobsError(f"channels={channels} must be 1 for grayscale or 3 for color")
        if "image" not in reads and not {"left", "right"} <= set(reads):
            raise DpobsError(f"{type(self).__name__}: reads={reads!r} must include 'image', or both 'left' and 'right'")
        self.bgr = bgr

    @abstractmethod
    def run_network(self, inputs: list[Tensor], image: Tensor) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Return the restored `image` and the auxiliary outputs, from the (B, C_i, H, W) `inputs` in `reads`."""

    def forward(self, batch: Sample, mode: Mode = "predict", requested_outputs: Collection[str] = ()) -> Sample:
        """See `RestorationModel.forward`. A batch without `radial` is taken as full frames; crops must provide it."""
        if "radial" in self.inputs and "radial" not in batch:
            reference = batch["image"] if "image" in batch else batch["left"]
            batch_size, _, height, width = reference.shape
            radial = compute_radial_distance(Size(width, height)).to(reference)
            batch = batch | {"radial": radial.expand(batch_size, -1, -1, -1)}
        return super().forward(batch, mode, requested_outputs)

    def predict(self, batch: Sample, mode: Mode, requested_outputs: Collection[str]) -> Sample:
        if self.bgr:
            batch = _flip_channels(batch)
        image = batch["image"] if "image" in batch else (batch["left"] + batch["right"]) / 2
        restored, auxiliary_outputs = self.run_network([batch[name] for name in self.inputs], image)
        outputs = {
            name: output.float() for name, output in auxiliary_outputs.items() if mode == "loss" or name == "mask"
        }
        outputs["restored"] = restored
        return _flip_channels(outputs) if self.bgr else outputs

    def predict_color(self, batch: Sample) -> Sample:
        """Restore the color channels independently, by folding them into the batch dimension. Masks are averaged."""
        if self.inputs.get("image") == 3:
            return super().predict_color(batch)
        grayscale_batch = {
            name: tensor.flatten(0, 1)[:, None] if is_image(name) else tensor.repeat_interleave(3, dim=0)
            for name, tensor in batch.items()
        }
        outputs = {}
        for name, grayscale_output in self.predict(grayscale_batch, "predict", ()).items():
            output = grayscale_output.unflatten(0, (-1, 3))[:, :, 0]
            outputs[name] = output if is_image(name) else output.mean(1, keepdim=True)
        return outputs


def _flip_channels(batch: Sample) -> Sample:
    """Convert between RGB and BGR."""
    return {name: tensor.flip(1) for name, tensor in batch.items()}
