"""The loss base classes."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.structures import Sample
from dpobs.utils.validation import validate_choice


class Term(nn.Module, ABC):
    """A weighted term of a stage's loss, with access to all predictions and the entire batch.

    Args:
        prediction: The prediction key that the model must compute for this term.
        weight: The multiplier of the term.
    """

    def __init__(self, prediction: str, weight: float) -> None:
        super().__init__()
        self.prediction = prediction
        self.weight = weight

    @abstractmethod
    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        """Return the unweighted scalar loss. Both arguments map keys to (B, C, H, W) tensors."""

    def forward(self, predictions: Sample, batch: Sample) -> Tensor:
        """Return the weighted scalar loss.

        Raises:
            DpobsError: If `predictions` or `batch` lacks a configured key.
        """
        get_prediction(predictions, self.prediction)  # validates the key for every subclass
        return self.weight * self.measure(predictions, batch)


class Loss(Term):
    """A term that compares one prediction with one target.

    For a side output at a lower resolution, the target is average-pooled to its size. `restored` must be full size.

    Args:
        prediction: The key of the model output.
        target: The key of the target in the batch. A single-channel target is broadcast over the channels.
        weight: The multiplier of the term.
    """

    def __init__(self, prediction: str, target: str, weight: float = 1.0) -> None:
        super().__init__(prediction, weight)
        self.target = target

    @abstractmethod
    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the unweighted scalar loss between two (B, C, H, W) tensors of the same shape."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        prediction = predictions[self.prediction]
        target = batch[validate_choice("target in this dataset", self.target, batch)]
        height, width = prediction.shape[2:]
        if target.shape[2:] != (height, width):
            if self.prediction == "restored":
                raise DpobsError(
                    f"prediction 'restored' is {width}×{height}, but target '{self.target}' is "
                    f"{target.shape[3]}×{target.shape[2]}; the model must return 'restored' at the input size"
                )
            target = F.adaptive_avg_pool2d(target, (height, width))
        return self.compare(prediction, target.expand_as(prediction))


def get_prediction(predictions: Sample, key: str) -> Tensor:
    """Return `predictions[key]`.

    Raises:
        DpobsError: If the model does not predict `key`.
    """
    return predictions[validate_choice("prediction of this model", key, predictions)]
