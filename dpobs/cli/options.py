"""Arguments, argument types and checks that several commands share."""

import argparse
import ast
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dpobs import apis
from dpobs.errors import DpobsError
from dpobs.utils.durations import parse_duration

EXIT_INTERRUPTED = 130  # 128 + SIGINT

_CASE_INSENSITIVE_LITERALS = {"true": "True", "false": "False", "none": "None"}
_DECODE_OPTION_NAMES = ("camera", "transfer", "black_level", "white_level", "axis", "swap")


def require_single_process(operation: str) -> None:
    """Raise a `DpobsError` that names `operation` if torchrun started more than one process."""
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if world_size > 1:
        raise DpobsError(f"{operation} requires a single process, but WORLD_SIZE={world_size}; run it without torchrun")


def parse_positive_int(text: str) -> int:
    """Parse an integer above 0, as an argparse `type`."""
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def parse_config_option(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE, as an argparse `type`. VALUE is a Python literal, or otherwise a string.

    mmengine's `DictAction` is not used because it corrupts paths that contain commas or spaces.
    """
    key, separator, value = text.partition("=")
    if not (key and separator):
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=VALUE")
    try:
        return key, ast.literal_eval(_CASE_INSENSITIVE_LITERALS.get(value.lower(), value))
    except ValueError, SyntaxError:
        return key, value


def add_config(parser: argparse.ArgumentParser) -> None:
    """Add CONFIG, `--data` and `--cfg-options`."""
    parser.add_argument("config", metavar="CONFIG", help="a config file, or the name of a shipped config")
    add_data(parser)


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add `--data` and `--cfg-options`."""
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a directory of photos or clean pairs, or a dataset (default: the embedded scenes)",
    )
    parser.add_argument(
        "--cfg-options",
        type=parse_config_option,
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="override config values, for example stages.remove.batch_size=8",
    )


def load_config(args: argparse.Namespace, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Load the config that the arguments of `add_config` specify. Dotted `overrides` win over `--cfg-options`.

    The config's `work_dir` becomes the default of `args.work_dir`.
    """
    cfg_options = {key: value for key, value in args.cfg_options if key not in (overrides or {})}
    config = apis.load_config(args.config, {**cfg_options, **(overrides or {})}, args.data)
    if config.get("work_dir") and not getattr(args, "work_dir", None):
        args.work_dir = Path(config["work_dir"]).expanduser()
    return config


def add_decode_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that override how the views are decoded."""
    group = parser.add_argument_group("view decoding (default: detected and logged)")
    group.add_argument(
        "--camera", metavar="NAME", help="a preset for the tone curve and levels: pixel-app, pixel-raw or canon"
    )
    group.add_argument("--transfer", choices=("linear", "gamma"), help="the tone curve")
    group.add_argument("--black-level", type=float, metavar="N", help="the stored pixel value of black")
    group.add_argument("--white-level", type=float, metavar="N", help="the stored pixel value of white")
    group.add_argument("--axis", choices=("x", "y"), help="the disparity axis in the upright image")
    group.add_argument("--swap", action="store_true", help="swap the left and right views")


def get_decode_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of `add_decode_options` as keyword arguments of `read_capture`."""
    return {name: getattr(args, name) for name in _DECODE_OPTION_NAMES}


def add_plugins(parser: argparse.ArgumentParser) -> None:
    """Add `--plugin`, whose files `main` imports before the command runs."""
    parser.add_argument(
        "--plugin", type=Path, action="append", metavar="FILE.py", help="import a plugin that is not installed"
    )


def add_length(parser: argparse.ArgumentParser) -> None:
    """Add the mutually exclusive `--budget` and `--iters`."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--budget",
        metavar="TIME",
        help="benchmark a few steps, then set --iters so that training takes about this long, for example 20m",
    )
    group.add_argument("--iters", type=parse_positive_int, metavar="N", help="scale the whole schedule to N steps")


def budget(args: argparse.Namespace) -> float | None:
    """Return `--budget` in seconds, or None if it is not set."""
    return None if args.budget is None else parse_duration(args.budget)


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", help="a torch device (default: the GPU if one is available)")


def add_device_and_precision(parser: argparse.ArgumentParser, default_precision: str | None) -> None:
    """Add `--device` and `--precision`. A `default_precision` of None defers to the config."""
    add_device(parser)
    parser.add_argument(
        "--precision",
        choices=("fast", "exact"),
        default=default_precision,
        help="fast uses bfloat16 where the hardware supports it; exact uses float32 "
        f"(default: {default_precision or 'from the config'})",
    )


def add_launcher(parser: argparse.ArgumentParser) -> None:
    """Add `--launcher`, which overrides the config key of that name."""
    parser.add_argument(
        "--launcher",
        choices=("none", "pytorch", "slurm", "mpi"),
        help="what started the processes: torchrun, srun or mpirun (default: torchrun is detected)",
    )
    # torch.distributed.launch passes this flag, and also sets LOCAL_RANK.
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def add_work_dir(parser: argparse.ArgumentParser) -> None:
    """Add `--work-dir`."""
    parser.add_argument(
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="the directory of checkpoints and logs (default: the config's work_dir, or work_dirs/CONFIG)",
    )


def get_work_dir(args: argparse.Namespace) -> Path:
    """Return `--work-dir`, or its default for the config. Call `load_config` first."""
    return args.work_dir or Path("work_dirs") / Path(args.config).stem
