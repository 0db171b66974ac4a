"""The demo: the default model on the first embedded test scene, obstructed by raindrops and a fence."""

from pathlib import Path
from typing import Any

from dpobs.assembly.components import build_dataset, build_evaluators
from dpobs.assembly.config import load_config
from dpobs.evaluation.evaluate import EvaluationResult, evaluate_dataset
from dpobs.inference.predictor import Predictor
from dpobs.io.encoding import to_uint8
from dpobs.io.images import DecodedImage, write_image
from dpobs.structures import Sample
from dpobs.visualization.figures import draw_result_row
from dpobs.zoo import DEFAULT_MODEL

RAIN_AND_FENCE = {
    "type": "Stack",
    "parts": [
        {"type": "Raindrops", "distance": 0.17, "radius_mm": 2.2, "density": 0.12, "uneven": 1.0},
        {"type": "Fence", "distance": 0.25, "test_families": ["chain_link"]},
    ],
}


def build_demo_config(synthesizer: dict[str, Any], region: tuple[int, int] = (528, 396)) -> dict[str, Any]:
    """Return the default model's config with one synthesizer, the default sensor and unaugmented embedded scenes.

    Args:
        synthesizer: The config of the obstruction to render.
        region: (width, height) of each sample in pixels.
    """
    options = {
        "synthesis.synthesizer": {"_delete_": True, **synthesizer},
        "synthesis.region": region,
        "synthesis.sensor": {"_delete_": True},
        "synthesis.scenery": None,
    }
    return load_config(DEFAULT_MODEL, options)


def run_demo(output_directory: str | Path, *, device: str | None = None, precision: str = "fast") -> EvaluationResult:
    """Render one obstructed sample, restore it with the default model and evaluate the result.

    Args:
        output_directory: Receives left.png, right.png, restored.png and figure.png.
        device: A torch device. None selects the GPU if one is available.
        precision: "fast" or "exact", as in `dpobs.load`.

    Returns:
        The metrics of the restored sample and of the input baseline.
    """
    config = build_demo_config(RAIN_AND_FENCE)

    def write_outputs(index: int, sample: Sample, prediction: Sample) -> None:
        images = {"left": sample["left"], "right": sample["right"], "restored": prediction["restored"]}
        for name, image in images.items():
            write_image(Path(output_directory, f"{name}.png"), DecodedImage(to_uint8(image)))
        write_image(Path(output_directory, "figure.png"), DecodedImage(draw_result_row(sample, prediction)))

    predictor = Predictor.load(DEFAULT_MODEL, device, precision)
    return evaluate_dataset(predictor, build_dataset(config, "test"), build_evaluators(config), write_outputs, count=1)
