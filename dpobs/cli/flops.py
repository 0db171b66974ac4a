"""Print the parameter count of a config's model, and the MACs of one forward pass."""

import argparse
import re

from dpobs import apis
from dpobs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument(
        "--size", type=_parse_size, default="256x256", metavar="WxH", help="the input in pixels (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    parameter_count, macs = apis.compute_complexity(options.load_config(args), args.size)
    width, height = args.size
    print(f"input: {width}x{height}")
    print(f"parameters: {parameter_count:,} ({parameter_count / 1e6:.2f} M)")
    print(f"MACs: {macs:,} ({macs / 1e9:.2f} G)")
    print("MACs count convolutions and matrix products, not FFTs or elementwise operations. One MAC is two FLOPs.")
    return 0


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)[xX×]([1-9]\d*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not WIDTHxHEIGHT in pixels, such as 528x396")
    return int(match[1]), int(match[2])
