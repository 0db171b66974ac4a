"""Render raindrops and a fence on a sample photo, restore it, print the metrics and write a figure."""

import argparse
from pathlib import Path

from dpobs import apis
from dpobs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("demo_output"),
        metavar="DIR",
        help="the output directory (default: %(default)s)",
    )
    options.add_device_and_precision(parser, default_precision="fast")


def run(args: argparse.Namespace) -> int:
    import rich

    result = apis.run_demo(args.output, device=args.device, precision=args.precision)
    print("Rendered raindrops and a fence on a photo that the model was not trained on:")
    rich.print(result.to_table())
    print(f"figure: {args.output / 'figure.png'}")
    print(f"try it yourself: dpobs restore {args.output / 'left.png'} {args.output / 'right.png'} -o restored.png")
    return 0
