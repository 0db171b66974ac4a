"""Run `dpobs test` from the path that OpenMMLab projects use."""

import sys

from dpobs.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
