"""The shipped weights, installed as `dpobs.checkpoints`."""
