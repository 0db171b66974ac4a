"""Export a restoration pipeline to ONNX and verify its outputs against PyTorch."""

import argparse
from pathlib import Path

from dpobs import apis
from dpobs.cli import options
from dpobs.errors import DpobsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a zoo model name or a weights file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument(
        "--channels", type=int, choices=(1, 3), help="the channel count of the views (default: the model's own)"
    )
    parser.add_argument(
        "--with-image", action="store_true", help="restore a separate color image instead of the mean of the views"
    )
    parser.add_argument(
        "--network-only", action="store_true", help="export the network alone, without resizing and refinement"
    )
    options.add_plugins(parser)


def run(args: argparse.Namespace) -> int:
    if args.output.suffix.lower() != ".onnx" or args.output.is_dir():
        raise DpobsError(f"--output {args.output}: is not an ONNX file path; pass a file name that ends in .onnx")
    description = apis.export_onnx(
        args.model, args.output, channels=args.channels, with_image=args.with_image, network_only=args.network_only
    )
    print(f"wrote {args.output}: {description}")
    return 0
