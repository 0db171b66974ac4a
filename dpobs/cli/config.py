"""Print a config, merged with its bases, the defaults and the overrides."""

import argparse

from dpobs import apis
from dpobs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    print(apis.format_config(options.load_config(args)), end="")
    return 0
