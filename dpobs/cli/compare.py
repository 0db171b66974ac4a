"""Train and evaluate several models under one budget, and write tables and an HTML report."""

import argparse
import math
from pathlib import Path

from dpobs.cli import options
from dpobs.comparison.papers import TABLES
from dpobs.errors import DpobsError

_DEFAULT_LEARNING_RATES = (7e-4, 2e-3, 6e-3)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dpobs compare` to `parser`."""
    parser.add_argument(
        "models", nargs="*", metavar="CONFIG", help="a config to train, a weights file, a work directory, or zoo:NAME"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="output directory; rerun the command to resume"
    )
    parser.add_argument("--table", choices=TABLES, help="include the models of a table from one of the papers")
    parser.add_argument("--compact", action="store_true", help="use the compact configs of --table")
    options.add_length(parser)
    parser.add_argument(
        "--search", action="store_true", help="select each model's learning rate on validation, in short trials"
    )
    parser.add_argument(
        "--rates",
        type=_parse_learning_rate,
        nargs=3,
        metavar="LR",
        help=f"learning rates to search; implies --search (default: {' '.join(map(str, _DEFAULT_LEARNING_RATES))})",
    )
    parser.add_argument(
        "--seeds",
        type=options.parse_positive_int,
        default=1,
        metavar="N",
        help="report the mean and standard deviation over N training seeds; finished runs are grouped by their config",
    )
    options.add_data(parser)
    parser.add_argument(
        "--test-data",
        type=_parse_named_directory,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=DIR",
        help="test sets, one column group each (default: the test split of --data)",
    )
    parser.add_argument(
        "--clean-pairs", action="store_true", help="test pairs without ground truth are clean: render over them"
    )
    parser.add_argument(
        "--task", metavar="CONFIG", help="train and test every config with this config's synthesis, data and evaluators"
    )
    parser.add_argument("--test-config", metavar="CONFIG", help="build and evaluate the test sets with this config")
    parser.add_argument("--metrics", nargs="+", default=[], metavar="NAME", help="metrics to show in the tables")
    options.add_plugins(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    """Run the comparison and print its table. Raises `DpobsError` afterwards if any model failed."""
    test_data = {}
    for name, directory in args.test_data:
        if name in test_data:
            raise DpobsError(f"--test-data: two test sets are named '{name}'; rename one")
        test_data[name] = directory
    budget = options.budget(args)
    learning_rates = args.rates or (_DEFAULT_LEARNING_RATES if args.search else ())

    import rich

    from dpobs.apis.comparison import compare
    from dpobs.comparison.report.tables import render_terminal_table

    try:
        result = compare(
            args.models,
            args.output,
            table=args.table,
            compact=args.compact,
            budget=budget,
            iters=args.iters,
            learning_rates=learning_rates,
            seeds=args.seeds,
            data=args.data,
            options=dict(args.cfg_options),
            test_data=test_data,
            clean_pairs=args.clean_pairs,
            task=args.task,
            test_config=args.test_config,
            metrics=args.metrics,
            device=args.device,
        )
    except KeyboardInterrupt:
        print("interrupted; rerun the same command to resume")
        raise
    rich.print(render_terminal_table(result.table))
    print(f"wrote {result.report_path}, and results.md, .tex, .csv and .json in the same directory")
    if result.failures:
        raise DpobsError("; ".join(map(str, result.failures)))
    return 0


def _parse_learning_rate(text: str) -> float:
    learning_rate = float(text)
    if not 0 < learning_rate < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a finite learning rate above 0")
    return learning_rate


def _parse_named_directory(text: str) -> tuple[str, Path]:
    name, _, directory = text.partition("=")
    if not (name.strip() and directory):
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=DIR")
    return name, Path(directory)
