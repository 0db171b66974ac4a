"""Evaluate one entry's weights on one test set, with an on-disk cache."""

import base64
import hashlib
import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cv2
from torch import Tensor

import dpobs
from dpobs.comparison.test_sets import TestSet
from dpobs.comparison.weights import LoadedWeights
from dpobs.errors import DpobsError
from dpobs.evaluation.evaluate import EvaluationResult, evaluate_dataset
from dpobs.inference.predictor import Predictor
from dpobs.io.atomic import write_json
from dpobs.io.encoding import to_uint8
from dpobs.utils.image_ops import compute_working_size, resize
from dpobs.utils.progress import show_progress_bar

_MAX_IMAGE_SIDE = 1008
_JPEG_QUALITY = 90
_PREFERRED_RANKING_METRICS = ("psnr", "mask_f1")


@dataclass(frozen=True)
class ExampleCase:
    """One test sample that the HTML report shows. The field names are keys in the cache files.

    Attributes:
        label: "best", "median" or "worst".
        scene: The sample's scene name.
        metric: The name of the metric by which samples were ranked.
        value: That metric for the prediction.
        input: That metric for the input baseline, or None if it has none.
        before: The input image, as a base64 JPEG.
        after: The restored image or the predicted mask, as a base64 JPEG.
        truth: The corresponding ground truth, as a base64 JPEG.
    """

    label: str
    scene: str
    metric: str
    value: float
    input: float | None
    before: str = field(repr=False)
    after: str = field(repr=False)
    truth: str = field(repr=False)


@dataclass(frozen=True)
class Evaluation:
    """An entry's metrics on one test set, and its best, median and worst case."""

    result: EvaluationResult
    cases: list[ExampleCase]


def evaluate_weights(
    weights: LoadedWeights, test_set: TestSet, cache_directory: Path, device: str | None, progress_label: str
) -> Evaluation:
    """Evaluate `weights` in float32, or return the evaluation cached in `cache_directory`.

    The cache key covers the dpobs version, the weights, the test pixels and the protocol.

    Raises:
        DpobsError: If the test data changed, no evaluator applies to the model, or a metric is not finite.
    """
    cache_key = [dpobs.__version__, weights.sha256, test_set.input_baseline.data_hash, test_set.protocol]
    digest = hashlib.sha256(json.dumps(cache_key).encode()).hexdigest()
    cache_path = cache_directory / f"{digest[:16]}.json"
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # a corrupt file is a cache miss
        cached = json.loads(cache_path.read_bytes())
        return Evaluation(EvaluationResult(**cached["scores"]), [ExampleCase(**case) for case in cached["cases"]])

    predictor = weights.build_predictor(device, "exact")
    dataset = test_set.dataset
    dataset.validate_model_inputs(predictor.model.inputs)
    with show_progress_bar(progress_label) as on_progress:
        result = evaluate_dataset(
            predictor, dataset, test_set.evaluators, lambda index, *_: on_progress(index + 1, len(dataset))
        )
    if result.data_hash != test_set.input_baseline.data_hash:
        raise DpobsError("the test data changed during the comparison; run it again")
    if not result.metrics:
        raise DpobsError("the test data has no ground truth for this model's outputs; use a test set that has it")
    if not all(map(math.isfinite, result.metrics.values())):
        raise DpobsError("its metrics contain NaN or infinite values; check whether its training diverged")
    cases = _render_cases(predictor, test_set, result)
    write_json(cache_path, {"scores": asdict(result), "cases": [asdict(case) for case in cases]})
    return Evaluation(result, cases)


def _render_cases(predictor: Predictor, test_set: TestSet, result: EvaluationResult) -> list[ExampleCase]:
    """Rank samples by their gain over the input, so that the best case is not merely the least obstructed one."""
    metric = next(name for name in (*_PREFERRED_RANKING_METRICS, *result.metrics) if name in result.metrics)
    sign = -1 if metric in result.lower_is_better else 1
    gains = {
        index: sign * (record["metrics"][metric] - record["input"].get(metric, 0))
        for index, record in enumerate(result.samples)
        if metric in record["metrics"]
    }
    ranking = sorted(gains, key=gains.__getitem__)
    selected = {"best": ranking[-1], "median": ranking[len(ranking) // 2], "worst": ranking[0]}
    cases = []
    for label, index in selected.items():
        sample = test_set.dataset[index]
        record = result.samples[index]
        prediction = predictor(sample)
        output_key, target_key = ("restored", "clean") if "restored" in prediction else ("mask", "mask")
        case = ExampleCase(
            label=label,
            scene=record["scene"],
            metric=metric,
            value=record["metrics"][metric],
            input=record["input"].get(metric),
            before=_encode_base64_jpeg(sample["image"]),
            after=_encode_base64_jpeg(prediction[output_key]),
            truth=_encode_base64_jpeg(sample[target_key]),
        )
        cases.append(case)
    return cases


def _encode_base64_jpeg(image: Tensor) -> str:
    """Encode a (C, H, W) image in [0, 1], downscaled to at most `_MAX_IMAGE_SIDE` pixels per side."""
    pixels = to_uint8(resize(image, compute_working_size(image.shape[1:], _MAX_IMAGE_SIDE)))
    _, encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return base64.b64encode(encoded.data).decode()
