"""Render a comparison's summary as tables, charts and an HTML report."""
