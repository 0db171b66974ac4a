"""The adversarial losses of LaMa and AttGAN.

They read the keys that a stage's adversary adds to the predictions: `fake_logits` and `real_logits`,
`fake_feature_N` and `real_feature_N`, and the `real` image.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.models.losses.base import Term, get_prediction
from dpobs.registry import LOSSES
from dpobs.structures import Sample


class _AdversarialTerm(Term):
    """A loss term that requires the discriminator's outputs."""

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__("fake_logits", weight)

    def forward(self, predictions: Sample, batch: Sample) -> Tensor:
        if self.prediction not in predictions:
            raise DpobsError(f"{type(self).__name__} requires a discriminator; set `adversary` in its stage")
        return super().forward(predictions, batch)


@LOSSES.register_module()
class GeneratorLoss(_AdversarialTerm):
    """The non-saturating generator loss, -log D(fake)."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        return F.softplus(-predictions["fake_logits"]).mean()


@LOSSES.register_module()
class MinimaxLoss(_AdversarialTerm):
    """The original minimax generator loss, log(1 - D(fake))."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        return F.logsigmoid(-predictions["fake_logits"]).mean()


@LOSSES.register_module()
class FeatureMatchingLoss(_AdversarialTerm):
    """The MSE between the discriminator's features of the fake and the real image, averaged over its layers."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        layer_losses = []
        for key, fake_features in predictions.items():
            if key.startswith("fake_feature_"):
                real_features = predictions[key.replace("fake", "real")].detach()
                layer_losses.append(F.mse_loss(fake_features, real_features))
        return torch.stack(layer_losses).mean()


@LOSSES.register_module()
class DiscriminatorLoss(_AdversarialTerm):
    """Binary cross entropy for the discriminator. If the model predicts a `hole`, only pixels inside it are fake."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        fake_logits = predictions["fake_logits"]
        if "hole" in predictions:
            fake_mask = F.interpolate(predictions["hole"], fake_logits.shape[2:])
        else:
            fake_mask = torch.ones_like(fake_logits)
        real_loss = F.softplus(-predictions["real_logits"]).mean()
        fake_loss = F.binary_cross_entropy_with_logits(fake_logits, 1 - fake_mask)
        return real_loss + fake_loss


@LOSSES.register_module()
class R1Penalty(_AdversarialTerm):
    """The squared norm of the discriminator's gradient at real images (Mescheder et al., 2018)."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        (gradient,) = torch.autograd.grad(predictions["real_logits"].sum(), predictions["real"], create_graph=True)
        return gradient.square().sum((1, 2, 3)).mean()


@LOSSES.register_module()
class AttentionMapLoss(_AdversarialTerm):
    """The MSE of the discriminator's attention map: against the model's `attention` if fake, against zero if real."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        attention = get_prediction(predictions, "attention").detach()
        return F.mse_loss(predictions["fake_feature_0"], attention) + predictions["real_feature_0"].square().mean()
