"""The forward passes of a training step, as modules that `torch.compile` and `DistributedDataParallel` can wrap."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from dpobs.engine.gan import Adversary
from dpobs.models.losses.base import Loss
from dpobs.models.restorers import RestorationModel
from dpobs.structures import Sample


class ModelObjective(nn.Module):
    """Runs the model and computes its losses. The discriminator, if any, must be frozen during the call.

    Args:
        model: The model to run.
        losses: The model's losses by name. They are moved to the model's device.
        adversary: The adversary, if the stage has one.
        use_bfloat16: Run the networks under bfloat16 autocast. The losses are always float32.
    """

    def __init__(
        self, model: RestorationModel, losses: Mapping[str, Loss], adversary: Adversary | None, use_bfloat16: bool
    ) -> None:
        super().__init__()
        device = next(model.parameters()).device
        self.model = model
        self.losses = {name: loss.to(device) for name, loss in losses.items()}
        self.adversary = adversary
        self.use_bfloat16 = use_bfloat16
        self.requested_outputs = tuple(loss.prediction for loss in losses.values())

    def forward(self, batch: Sample) -> tuple[dict[str, Tensor], Sample]:
        """Return the scalar losses by name and, if there is an adversary, the detached predictions."""
        with torch.autocast(batch["image"].device.type, torch.bfloat16, enabled=self.use_bfloat16):
            predictions = self._run_model(batch)
        if self.adversary is None:
            return {name: loss(predictions, batch) for name, loss in self.losses.items()}, {}
        outputs = self.adversary.run_discriminator(predictions, batch, self.use_bfloat16, differentiate_real=False)
        detached = {name: values.detach() for name, values in predictions.items()}
        return {name: loss(outputs, batch) for name, loss in self.losses.items()}, detached

    def _run_model(self, batch: Sample) -> Sample:
        """Run the model on a batch of images, or frame by frame on a batch of clips. Outputs keep the batch order."""
        clip_length = get_clip_length(batch)
        if clip_length == 1:
            return self.model(batch, "loss", self.requested_outputs)
        frame_outputs = []
        with self.model.clip():
            for frame_index in range(clip_length):
                frames = {name: tensor[frame_index::clip_length] for name, tensor in batch.items()}
                frame_outputs.append(self.model(frames, "loss", self.requested_outputs))
        return {
            name: torch.stack([outputs[name] for outputs in frame_outputs], dim=1).flatten(0, 1)
            for name in frame_outputs[0]
        }


class DiscriminatorObjective(nn.Module):
    """Computes the discriminator's losses. It is never compiled, because `R1Penalty` needs a double backward pass."""

    def __init__(self, adversary: Adversary, use_bfloat16: bool) -> None:
        super().__init__()
        self.discriminator = adversary.discriminator
        self.adversary = adversary
        self.use_bfloat16 = use_bfloat16

    def forward(self, predictions: Sample, batch: Sample) -> dict[str, Tensor]:
        """Return the scalar losses by name, for the detached `predictions` of `ModelObjective`."""
        outputs = self.adversary.run_discriminator(predictions, batch, self.use_bfloat16, differentiate_real=True)
        return {name: loss(outputs, batch) for name, loss in self.adversary.losses.items()}


def get_clip_length(batch: Sample) -> int:
    """Return the number of frames per clip. `frame` stays on the CPU, so this does not wait for the device."""
    return int(batch["frame"].max()) + 1 if "frame" in batch else 1
