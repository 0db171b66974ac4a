"""Ray-traced raindrops."""
