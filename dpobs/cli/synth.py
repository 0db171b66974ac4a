"""Write a fixed dataset of rendered samples and masks for use with --data, or preview a few samples."""

import argparse
from pathlib import Path

from dpobs import apis
from dpobs.cli import options
from dpobs.errors import DpobsError
from dpobs.utils.progress import show_progress_bar

_DEFAULT_DATASET_SIZE = 100
_DEFAULT_PREVIEW_SIZE = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="a new or empty directory")
    parser.add_argument(
        "--preview", action="store_true", help="write one contact sheet instead, to --output or CONFIG_preview.png"
    )
    parser.add_argument(
        "--count",
        type=options.parse_positive_int,
        metavar="N",
        help=f"the total number of samples (default: {_DEFAULT_DATASET_SIZE}, or {_DEFAULT_PREVIEW_SIZE} to preview)",
    )
    parser.add_argument(
        "--split",
        choices=("train", "val", "test"),
        help="write only this split (default: all three, 80:10:10)",
    )


def run(args: argparse.Namespace) -> int:
    if args.preview:
        _write_preview(args)
    elif args.output:
        _write_dataset(args)
    else:
        raise DpobsError("no output specified; pass -o DIR to write a dataset, or --preview")
    return 0


def _write_dataset(args: argparse.Namespace) -> None:
    config = options.load_config(args)
    count = args.count or _DEFAULT_DATASET_SIZE
    with show_progress_bar("rendering") as on_progress:
        descriptions = apis.synthesize_dataset(config, args.output, count, split=args.split, on_progress=on_progress)
    for split, description in descriptions.items():
        print(f"{args.output / split}: {description}")


def _write_preview(args: argparse.Namespace) -> None:
    config = options.load_config(args)
    output_path = args.output or Path()
    if output_path.is_dir() or not output_path.suffix:
        output_path /= f"{Path(args.config).stem}_preview.png"
    apis.preview_dataset(config, output_path, args.count or _DEFAULT_PREVIEW_SIZE, split=args.split or "train")
    print(f"wrote {output_path}")
