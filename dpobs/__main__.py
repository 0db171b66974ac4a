"""Entry point of `python -m dpobs`."""

from dpobs.cli import main

raise SystemExit(main())
