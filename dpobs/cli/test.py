"""Evaluate weights on a config's test split, next to the input baseline."""

import argparse
from dataclasses import asdict
from pathlib import Path

from dpobs import apis
from dpobs.cli import options
from dpobs.errors import DpobsError
from dpobs.io.atomic import write_json
from dpobs.io.sample_files import validate_sample_csv_path, write_sample_csv
from dpobs.io.work_dir import BEST_FILENAME
from dpobs.utils.progress import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        nargs="?",
        help=f"a weights file or a zoo model name (default: {BEST_FILENAME} in --work-dir)",
    )
    options.add_work_dir(parser)
    parser.add_argument(
        "--split", choices=("test", "val"), default="test", help="the split to evaluate; tune settings on val only"
    )
    parser.add_argument(
        "--show-dir", type=Path, metavar="DIR", help="write each sample's input, mask, result, ground truth and error"
    )
    parser.add_argument(
        "--save-dir",
        type=Path,
        metavar="DIR",
        help="write restored images and masks as 16-bit PNGs, named by scene",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE.json", help="write all metrics, and the per-sample ones also to FILE.csv"
    )
    parser.add_argument("--lpips", action="store_true", help="also compute LPIPS-VGG (downloads 553 MB, once)")
    parser.add_argument(
        "--clean-pairs", action="store_true", help="pairs without ground truth are clean: render obstructions over them"
    )
    parser.add_argument(
        "--allow-seen-scenes", action="store_true", help="also evaluate scenes that the weights were trained on"
    )
    options.add_device_and_precision(parser, default_precision="exact")
    options.add_launcher(parser)


def run(args: argparse.Namespace) -> int:
    config = options.load_config(args, {"launcher": args.launcher} if args.launcher else None)
    if args.lpips:
        config["evaluators"].append({"type": "LPIPS"})
    weights = args.checkpoint or _find_best_weights(args)
    if args.out:
        if args.out.suffix.lower() != ".json":
            raise DpobsError(f"--out {args.out}: pass a file name that ends in .json; the CSV is written next to it")
        validate_sample_csv_path(args.out.with_suffix(".csv"))
    import rich

    from dpobs.utils import dist

    with show_progress_bar("evaluating") as on_progress:
        result = apis.evaluate(
            config,
            weights,
            split=args.split,
            precision=args.precision,
            device=args.device,
            show_dir=args.show_dir,
            save_dir=args.save_dir,
            clean_pairs=args.clean_pairs,
            allow_seen_scenes=args.allow_seen_scenes,
            on_progress=on_progress,
        )
    if dist.get_rank() != 0:
        return 0
    print(f"{args.split} split: {result.data}; hash {result.data_hash}; {args.precision} precision")
    rich.print(result.to_table())
    if any(name.endswith("_dprrn") for name in result.metrics):
        print("Metrics that end in _dprrn follow the DPRRN authors' protocol; the others use the standard definitions.")
    if args.out:
        metadata = {"weights": str(weights), "split": args.split, "precision": args.precision}
        write_json(args.out, metadata | asdict(result))
        write_sample_csv(args.out.with_suffix(".csv"), result.samples)
    return 0


def _find_best_weights(args: argparse.Namespace) -> Path:
    path = options.get_work_dir(args) / BEST_FILENAME
    if not path.is_file():
        raise DpobsError(f"{path}: no such file; train first, or pass a weights file or zoo model name as CHECKPOINT")
    return path
