"""Evaluate one model on each obstruction type, rendered over photos."""

import argparse
from pathlib import Path
from typing import Any

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.evaluation import PSNR, SSIM
from dpobs.evaluation.evaluate import evaluate_dataset
from dpobs.inference.predictor import Predictor
from dpobs.synthesis.synthesizers.fence.synthesizer import UNSEEN_FAMILIES

PLUGIN_DIRECTORY = Path(__file__).parents[1] / "plugins"
UNSEEN_OPTIONS: dict[str, Any] = {
    "synthesis.synthesizer.families": UNSEEN_FAMILIES,  # for the val split
    "synthesis.synthesizer.test_families": UNSEEN_FAMILIES,
}
# On the 1008 px frame, these distances give blur radii of 10 to 30 px, and these scales apertures of 4 to 18 mm.
LARGE_APERTURE_OPTIONS: dict[str, Any] = {
    "synthesis.synthesizer.distance": (0.033, 0.098),
    "synthesis.synthesizer.scale": (0.14, 0.6),
    "synthesis.blend": "linear",
}
NEAR_SCENE_OPTIONS: dict[str, Any] = {
    "synthesis.sensor.behind_focus": 0,
    "synthesis.sensor.before_focus": 1,
    "synthesis.sensor.before_radius": (1, 4),
}
# The config and the overrides of each test set, by label.
TEST_SETS: dict[str, tuple[str | Path, dict[str, Any]]] = {
    "Raindrops, grayscale": ("dprrn_compact", {}),
    "Fences of all families, color image": ("fence_pipeline_compact", {}),
    "Fences of unseen families, color image": ("fence_pipeline_compact", UNSEEN_OPTIONS),
    "Fences of unseen families, grayscale": ("fence_pipeline_compact", UNSEEN_OPTIONS | {"data.picture": False}),
    "Fences through a large aperture, color image": ("fence_pipeline_compact", LARGE_APERTURE_OPTIONS),
    "Fences before a scene nearer than focus, color image": ("fence_pipeline_compact", NEAR_SCENE_OPTIONS),
    "The dirt plugin, grayscale": (PLUGIN_DIRECTORY / "dirt/configs/dirt_compact.py", {}),
    "The rain-streaks plugin, grayscale": (PLUGIN_DIRECTORY / "rain-streaks/configs/rain_streaks_compact.py", {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of photos with val and test splits")
    parser.add_argument("--model", help="a zoo name or a weights file (default: the default model)")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="use val during development")
    parser.add_argument("--count", type=int, default=68, help="renderings per set; test has at least one per photo")
    parser.add_argument("--match", default="", help="evaluate only the sets whose label contains this string")
    args = parser.parse_args()

    predictor = Predictor.load(args.model, None, "exact")
    print("| Test set | PSNR, input → result | SSIM |\n|---|---|---|")
    for label, (config_name, options) in TEST_SETS.items():
        if args.match not in label:
            continue
        config = load_config(config_name, options | {f"data.samples.{args.split}": args.count}, args.photos)
        dataset = build_dataset(config, args.split)
        result = evaluate_dataset(predictor, dataset, [PSNR(), SSIM()])
        baseline, metrics = result.input, result.metrics
        psnr_cell = f"{baseline['psnr']:.2f} → {metrics['psnr']:.2f} ({metrics['psnr'] - baseline['psnr']:+.2f})"
        ssim_cell = f"{baseline['ssim']:.3f} → {metrics['ssim']:.3f}"
        print(f"| {label} | {psnr_cell} | {ssim_cell} |", flush=True)


if __name__ == "__main__":
    main()
