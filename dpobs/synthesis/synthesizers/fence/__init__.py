"""Procedural and photographed fences."""
