"""File I/O: images, captures, pairing, dataset splits and weights."""
