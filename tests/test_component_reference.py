"""docs/reference/components.md, and the tool that generates it."""

import runpy
from dataclasses import dataclass, field

import pytest


@pytest.fixture(scope="module")
def tool(root):
    """The globals of tools/component_reference.py."""
    return runpy.run_path(root / "tools/component_reference.py")


def test_page_is_up_to_date(tool):
    is_current = tool["PAGE_PATH"].read_text("utf-8") == tool["render_page"]()
    assert is_current, "docs/reference/components.md is stale; run `python tools/component_reference.py`"


def test_page_lists_optimizers_and_schedules(tool):
    lines = tool["render_page"]().splitlines()
    assert {"### ConvMuon", "### WaitingRAdam", "### CosineDecay", "### StepDecay"} <= set(lines)


def test_arguments_are_rendered_with_defaults_and_descriptions(tool):
    @dataclass
    class Example:
        """A summary
        on two lines.

        Args:
            width, depth: Sizes.
            modes: Either a | b,
                or both.
        """

        in_channels: int
        width: int
        depth: int = 2
        modes: list = field(default_factory=lambda: ["a"])

    assert tool["render_component"]("Example", Example, ["in_channels"]).splitlines() == [
        "### Example",
        "",
        "A summary on two lines.",
        "",
        "| Argument | Default | Description |",
        "|---|---|---|",
        "| `width` | required | Sizes. |",
        "| `depth` | `2` | Sizes. |",
        r"| `modes` | `['a']` | Either a \| b, or both. |",
    ]
