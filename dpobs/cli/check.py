"""Check a dataset's pairing, sizes, alignment, disparity axis and sign, and scene overlap between splits."""

import argparse
from pathlib import Path

from dpobs import apis
from dpobs.cli import options
from dpobs.utils.progress import show_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a directory of pairs or photos, or a dataset")
    parser.add_argument("--config", metavar="CONFIG", help="use this config's data.layout, data.encoding and crops")
    parser.add_argument(
        "--cfg-options",
        type=options.parse_config_option,
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="set config values, for example data.layout.clean=gt/{name}.png",
    )
    options.add_decode_options(parser)
    options.add_plugins(parser)


def run(args: argparse.Namespace) -> int:
    with show_progress_bar("checking") as on_progress:
        report = apis.check_directory(
            args.directory,
            options.get_decode_options(args),
            on_progress,
            config=args.config,
            options=dict(args.cfg_options),
        )
    for topic, counts in report.summary.items():
        print(f"{topic}: " + "; ".join(f"{count} {label}" for label, count in counts.most_common()))
    for note in report.notes:
        print("note:", note)
    for problem in report.problems:
        print("problem:", problem)
    print(f"{len(report.problems)} problem(s)")
    return 1 if report.problems else 0
