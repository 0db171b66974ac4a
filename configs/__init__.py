"""The shipped configs, installed as `dpobs.configs`."""
