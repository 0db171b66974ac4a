"""Figures for validation, testing and reports."""
