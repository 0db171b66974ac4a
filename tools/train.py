"""Run `dpobs train` from the path that OpenMMLab projects use."""

import sys

from dpobs.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
