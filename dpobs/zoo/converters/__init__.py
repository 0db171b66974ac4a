"""Converters from upstream checkpoints, as the papers' authors released them, to weights files."""
