"""Draw the default model's result figures for the README and the model card."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from dpobs.apis import build_dataset
from dpobs.apis.demo import RAIN_AND_FENCE, build_demo_config
from dpobs.inference.predictor import Predictor
from dpobs.io.images import DecodedImage, write_image
from dpobs.visualization.figures import draw_captioned_row

FAILURE_SYNTHESIZERS = (
    {"type": "Raindrops", "distance": 0.1, "radius_mm": 3.5},
    {"type": "Fence", "distance": 0.2, "test_families": ["pickets"]},
)
FAILURE_REGION = (400, 300)


def draw_sample(predictor: Predictor, config: dict[str, Any], index: int, show_ground_truth: bool) -> np.ndarray:
    """Draw the input and the result of test sample `index` side by side, as (H, W, 3) uint8."""
    sample = build_dataset(config, "test")[index]
    panels = {"input": sample["image"], "result": predictor(sample)["restored"]}
    if show_ground_truth:
        panels["ground truth"] = sample["clean"]
    return draw_captioned_row(panels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a zoo model name or a weights file (default: the default model)")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs/pictures", help="the output directory"
    )
    args = parser.parse_args()
    predictor = Predictor.load(args.model, None, "exact")

    before_after = draw_sample(predictor, build_demo_config(RAIN_AND_FENCE), 0, show_ground_truth=False)
    write_image(args.output / "before_after.jpg", DecodedImage(before_after))
    failure_rows = [
        draw_sample(predictor, build_demo_config(synthesizer, FAILURE_REGION), index, show_ground_truth=True)
        for index, synthesizer in enumerate(FAILURE_SYNTHESIZERS)
    ]
    write_image(args.output / "failures.jpg", DecodedImage(np.vstack(failure_rows)))


if __name__ == "__main__":
    main()
