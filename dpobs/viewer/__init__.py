"""The local web page of `dpobs ui`. Requires the `ui` extra."""
