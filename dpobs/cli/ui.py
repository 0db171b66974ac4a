"""Serve a local web page that restores captures and renders obstructions."""

import argparse
import signal
import time

from dpobs.cli import options
from dpobs.errors import DpobsError
from dpobs.utils.validation import require_extra

_MAX_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=options.parse_positive_int, help="the TCP port (default: the first free port from 7860)"
    )
    parser.add_argument(
        "--model", action="append", default=[], metavar="NAME_OR_FILE", help="add these weights to the model list"
    )
    options.add_plugins(parser)
    options.add_device_and_precision(parser, default_precision="fast")


def run(args: argparse.Namespace) -> int:
    require_extra("the viewer", "ui", "pydantic", "python_multipart", "starlette", "uvicorn")
    if args.port and args.port > _MAX_PORT:
        raise DpobsError(f"--port {args.port} is out of range; use 1 to {_MAX_PORT}")
    from dpobs.viewer.server import serve_viewer

    _interrupt_on_termination()
    with serve_viewer(args.port, args.model, args.device, args.precision) as url:
        print(f"open {url} in a browser; press Ctrl-C to stop", flush=True)
        while True:
            time.sleep(60)


def _interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, so that the server deletes its uploads on exit."""
    for signal_number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):  # Windows has no SIGHUP
        if signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
