"""Restore a capture from its left and right views, or every capture in a directory."""

import argparse
import sys
from pathlib import Path
from typing import Any

from dpobs import apis
from dpobs.cli import options
from dpobs.errors import DpobsError
from dpobs.inference.controls import QUALITIES
from dpobs.utils.progress import show_progress_bar
from dpobs.zoo import DEFAULT_MODEL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "left", type=Path, metavar="LEFT", help="the left view, a raw file, a two-page TIFF, or a directory"
    )
    parser.add_argument(
        "right", type=Path, metavar="RIGHT", nargs="?", help="the right view; optional for a single-image model"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="the output file, such as out.png, or directory"
    )
    parser.add_argument("--image", type=Path, metavar="IMAGE", help="restore this color image of the same capture")
    parser.add_argument("--mask", type=Path, metavar="MASK_OUT", help="also write the obstruction's opacity")
    parser.add_argument("--preview", type=Path, metavar="FILE", help="also write an 8-bit copy for display")
    parser.add_argument("--hole", type=Path, metavar="MASK", help="the region that an inpainter such as LaMa fills")
    parser.add_argument(
        "--model",
        metavar="NAME_OR_FILE",
        help=f"a zoo model name or a weights file (default: {DEFAULT_MODEL})",
    )
    parser.add_argument(
        "--scale", type=float, help="resize the frame by this factor for the model (default: automatic)"
    )
    parser.add_argument("--strength", type=float, default=1.0, help="scale the correction, from 0 to 1 (default: 1)")
    parser.add_argument("--protect", type=Path, metavar="MASK", help="the region that must not change")
    parser.add_argument(
        "--quality",
        choices=QUALITIES,
        default="default",
        help="best averages four flipped passes, and uses the large model if the zoo has one",
    )
    parser.add_argument(
        "--metadata",
        choices=("all", "none"),
        help="the EXIF data to keep (default: all except GPS, maker notes, serial numbers and the thumbnail)",
    )
    options.add_decode_options(parser)
    options.add_plugins(parser)
    options.add_device_and_precision(parser, default_precision="fast")


def run(args: argparse.Namespace) -> int:
    if args.left.is_dir() and not args.right:
        return _restore_directory(args)
    return _restore_capture(args)


def _get_restore_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `restore_capture` and `restore_directory` share."""
    names = ("model", "scale", "strength", "protect", "quality", "device", "precision", "metadata")
    return {name: getattr(args, name) for name in names} | options.get_decode_options(args)


def _restore_capture(args: argparse.Namespace) -> int:
    options.require_single_process("restoring one capture")
    result = apis.restore_capture(
        args.left,
        args.right,
        args.image,
        output_path=args.output,
        mask_path=args.mask,
        preview_path=args.preview,
        hole=args.hole,
        **_get_restore_options(args),
    )
    print("wrote", " and ".join(str(path) for path in (args.output, args.mask, args.preview) if path))
    if result.needs_preview and not args.preview:
        print("the output keeps the input's levels, so it looks dark or clipped; --preview writes a copy for display")
    return 0


def _restore_directory(args: argparse.Namespace) -> int:
    if args.image or args.hole or args.preview:
        raise DpobsError(
            f"{args.left}: is a directory, but --image, --hole and --preview apply to one capture; "
            "omit them, since images and holes in a directory are matched by file name"
        )
    from dpobs.utils import dist

    with show_progress_bar("restoring") as on_progress:
        summary = apis.restore_directory(
            args.left,
            args.output,
            mask_directory=args.mask,
            on_progress=on_progress,
            **_get_restore_options(args),
        )
    if dist.get_rank() != 0:
        return 0
    for failure in summary.failures:
        print("error:", failure, file=sys.stderr)
    print(f"{len(summary.restored)} restored, {len(summary.skipped)} up to date, {len(summary.failures)} failed")
    return 1 if summary.failures else 0
