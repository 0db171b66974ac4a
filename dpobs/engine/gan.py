"""Adversarial training: a discriminator that is trained jointly with the model."""

from collections.abc import Mapping
from typing import Any

import torch

from dpobs.engine.optimizers import build_optimizer
from dpobs.errors import DpobsError
from dpobs.registry import BACKBONES, LOSSES
from dpobs.structures import Sample
from dpobs.utils.validation import validate_choice


class Adversary:
    """A discriminator with its losses and optimizer. Checkpoints store it; weights files do not.

    Args:
        discriminator: Config of a network that returns its feature maps followed by its logits.
        optim_wrapper: Config of the discriminator's optimizer.
        losses: Configs of the discriminator's losses, by name.
        prediction: Key of the model output that is the fake input.
        target: Key of the batch tensor that is the real input.
        device: Device of the discriminator and its losses.
    """

    def __init__(
        self,
        discriminator: Mapping[str, Any],
        optim_wrapper: Mapping[str, Any],
        losses: Mapping[str, Mapping[str, Any]],
        prediction: str = "restored",
        target: str = "clean",
        device: torch.device | None = None,
    ) -> None:
        if "accumulative_counts" in optim_wrapper:
            raise DpobsError("adversary.optim_wrapper: remove accumulative_counts; the stage's value applies to it")
        self.discriminator = BACKBONES.build(discriminator).to(device)
        self.optim_wrapper = build_optimizer(self.discriminator, optim_wrapper)
        self.losses = {name: LOSSES.build(loss_config).to(device) for name, loss_config in losses.items()}
        self.prediction = prediction
        self.target = target

    def run_discriminator(
        self, predictions: Sample, batch: Sample, use_bfloat16: bool, differentiate_real: bool
    ) -> Sample:
        """Run the discriminator on the fake and the real images.

        Args:
            predictions: Model outputs, each (N, C, H, W).
            batch: The batch that they were computed from.
            use_bfloat16: Run the discriminator under bfloat16 autocast.
            differentiate_real: Track gradients with respect to the real images, as `R1Penalty` requires.

        Returns:
            `predictions` plus `real` and, in float32, `{fake,real}_logits` and `{fake,real}_feature_{index}`.

        Raises:
            DpobsError: If `prediction` is not in `predictions`, or `target` is not in `batch`.
        """
        fake = predictions[validate_choice("prediction of this model", self.prediction, predictions)]
        target = batch[validate_choice("target in this data", self.target, batch)]
        real = target.expand_as(fake)
        if differentiate_real:
            real = real.detach().requires_grad_()

        outputs = {"real": real}
        for label, image in (("fake", fake), ("real", real)):
            with torch.autocast(image.device.type, torch.bfloat16, enabled=use_bfloat16):
                *features, logits = self.discriminator(image)
            outputs[f"{label}_logits"] = logits.float()
            for index, feature in enumerate(features):
                outputs[f"{label}_feature_{index}"] = feature.float()
        return predictions | outputs
