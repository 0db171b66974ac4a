"""Segmentation metrics for the predicted obstruction mask."""

from collections.abc import Sequence

from dpobs.evaluation.base import Evaluator
from dpobs.registry import EVALUATORS
from dpobs.structures import Sample


class _MaskEvaluator(Evaluator):
    """An evaluator of the thresholded mask."""

    reads = "mask"

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def count_pixels(self, prediction: Sample, sample: Sample) -> tuple[int, int, int]:
        """Return the numbers of true positive, of predicted and of ground-truth pixels."""
        predicted = prediction["mask"] > self.threshold
        target = sample["mask"] > 0.5
        return int((predicted & target).sum()), int(predicted.sum()), int(target.sum())


@EVALUATORS.register_module()
class MaskScores(_MaskEvaluator):
    """Precision, recall, F1 (Dice) and IoU of the mask. 0/0 is 1 if both masks are empty, and 0 otherwise.

    Args:
        threshold: A pixel is predicted as obstructed if its probability exceeds this value.
    """

    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        if "mask" not in sample:
            return {}
        true_positives, predicted_count, target_count = self.count_pixels(prediction, sample)
        denominators = {
            "mask_precision": predicted_count,
            "mask_recall": target_count,
            "mask_f1": (predicted_count + target_count) / 2,
            "mask_iou": predicted_count + target_count - true_positives,
        }
        zero_division_value = float(predicted_count == target_count)
        return {
            name: true_positives / denominator if denominator else zero_division_value
            for name, denominator in denominators.items()
        }


@EVALUATORS.register_module()
class PooledIoU(_MaskEvaluator):
    """IoU of the mask over all pixels of the dataset. It is 1 if all masks are empty.

    Args:
        threshold: A pixel is predicted as obstructed if its probability exceeds this value.
    """

    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        if "mask" not in sample:
            return {}
        true_positives, predicted_count, target_count = self.count_pixels(prediction, sample)
        return {"intersection": true_positives, "union": predicted_count + target_count - true_positives}

    def aggregate(self, sample_values: Sequence[dict[str, float]]) -> dict[str, float]:
        intersection = sum(values["intersection"] for values in sample_values)
        union = sum(values["union"] for values in sample_values)
        return {"mask_iou_pooled": intersection / union if union else 1.0}
