"""The `dpobs` command.

Each subcommand is a module whose docstring is its help text. Its `add_arguments(parser)` declares the arguments, and
its `run(args)` calls `dpobs.apis`, prints the result and returns the exit status. Only `run` may import torch.
"""

import argparse
import logging
import sys
from collections.abc import Sequence

import dpobs
from dpobs.cli import (
    check,
    compare,
    config,
    demo,
    export,
    flops,
    options,
    plugins,
    restore,
    synth,
    test,
    train,
    ui,
    zoo,
)
from dpobs.plugins import import_file
from dpobs.utils.memory import enable_huge_pages

_COMMANDS = {
    "restore": restore,
    "demo": demo,
    "ui": ui,
    "train": train,
    "test": test,
    "compare": compare,
    "config": config,
    "flops": flops,
    "synth": synth,
    "check": check,
    "export": export,
    "zoo": zoo,
    "plugins": plugins,
}
_DISTRIBUTED_COMMANDS = ("train", "test", "restore")
_COMMANDS_WITH_OPTIONAL_POSITIONALS = ("restore", "test", "compare")
_COMMANDS_WITH_PARSEABLE_OUTPUT = ("zoo", "config")  # scripts read their stdout, so they log to stderr
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line, given without the program name.

    Raises:
        SystemExit: On a usage error, `--help` or `--version`.
    """
    parser = argparse.ArgumentParser(
        "dpobs", description="Remove raindrops, fences and other near obstructions from a single dual-pixel capture."
    )
    parser.add_argument("--version", action="version", version=f"dpobs {dpobs.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
    # Flags between optional positionals need `parse_intermixed_args`, which rejects a parser that has subparsers.
    if argv and argv[0] in _COMMANDS_WITH_OPTIONAL_POSITIONALS:
        command = argv[0]
        return subparsers.choices[command].parse_intermixed_args(argv[1:], argparse.Namespace(command=command))
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. User errors are printed as one line, without a traceback.

    Args:
        argv: The command line without the program name. None reads `sys.argv`.
    """
    args = parse_arguments(sys.argv[1:] if argv is None else argv)
    enable_huge_pages()
    handler = logging.StreamHandler(sys.stderr if args.command in _COMMANDS_WITH_PARSEABLE_OUTPUT else sys.stdout)
    logger = logging.getLogger("dpobs")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        if args.command not in _DISTRIBUTED_COMMANDS:
            options.require_single_process(f"dpobs {args.command}")
        for path in getattr(args, "plugin", None) or ():
            import_file(path)
        return _COMMANDS[args.command].run(args)
    except BrokenPipeError:  # the reader, such as `head`, closed stdout
        return _EXIT_BROKEN_PIPE
    except (dpobs.DpobsError, OSError) as error:  # any write can raise OSError on a full disk, in a library too
        print("error:", *str(error).splitlines(), file=sys.stderr)
        return 1
    except ImportError as error:
        if "libGL" not in str(error):
            raise
        remedy = "pip uninstall --yes opencv-python && pip install opencv-python-headless"
        print(f"error: this build of OpenCV requires libGL; install libGL, or run: {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return options.EXIT_INTERRUPTED
    finally:
        logger.removeHandler(handler)
