"""Generate docs/reference/components.md from the signatures and docstrings of the registered types."""

import argparse
import dataclasses
import inspect
import re
from annotationlib import Format
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.registry import OPTIMIZERS

import dpobs.engine.optimizers  # noqa: F401  (registers them)
from dpobs.registry import REGISTRIES

PAGE_PATH = Path(__file__).parents[1] / "docs/reference/components.md"
INTRODUCTION = """\
# Components

Every built-in type that a [config](../configs.md) can name as `dict(type="Name", argument=value)`. `dpobs plugins list`
also shows those of [plugins](../plugins.md). `python tools/component_reference.py` generates this page from the code.
"""


class Section(NamedTuple):
    """The description of one registry.

    Attributes:
        usage: Where a config names its types.
        supplied_arguments: The arguments that dpobs passes itself. Those without a default are not listed.
    """

    title: str
    usage: str
    supplied_arguments: Collection[str] = ()


# By registry name.
SECTIONS = {
    "synthesizer": Section("Synthesizers", "In `synthesis.synthesizer` and `synthesis.scenery`."),
    "PSF bank": Section("PSF banks", "In `synthesis.psf`."),
    "backbone": Section(
        "Backbones",
        "In a model's `backbone`, which sets `in_channels`, and in a stage's `adversary.discriminator`.",
        ["in_channels"],
    ),
    "head": Section(
        "Heads", "In a model's `head`, which sets `in_channels` and `out_channels`.", ["in_channels", "out_channels"]
    ),
    "fusion": Section(
        "Fusions",
        "In a backbone's `fusion`, which sets `channels` and `guide_channels`.",
        ["channels", "guide_channels"],
    ),
    "model": Section("Models", "In `model`."),
    "loss": Section("Losses", "In the `losses` of a stage or of its `adversary`."),
    "evaluator": Section("Evaluators", "In `evaluators`."),
    "dataset": Section(
        "Datasets", "Named by `data.type`. The other keys of `data` are their options.", ["options", "split"]
    ),
    "transform": Section("Transforms", "In `data.transforms`."),
    "schedule": Section("Learning-rate schedules", "In a stage's `schedule`."),
    OPTIMIZERS.name: Section(
        "Optimizers",
        "In `optim_wrapper.optimizer`, which also accepts those of `torch.optim`, such as `AdamW`.",
        ["params"],
    ),
}


def render_page() -> str:
    """Return the content of the page. Types that other packages have registered are left out."""
    registered = {registry.name: registry.get_components() for registry in REGISTRIES}
    registered[OPTIMIZERS.name] = OPTIMIZERS.module_dict
    contents = ["| Kind | Types |", "|---|---|"]
    blocks = []
    for registry_name, components in registered.items():
        section = SECTIONS[registry_name]
        names = sorted(name for name, component in components.items() if component.__module__.startswith("dpobs."))
        contents.append(f"| {section.title} | {', '.join(f'[{name}](#{name.lower()})' for name in names)} |")
        blocks += [f"## {section.title}", section.usage]
        blocks += [render_component(name, components[name], section.supplied_arguments) for name in names]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *blocks]) + "\n"


def render_component(name: str, component: type, supplied_arguments: Collection[str] = ()) -> str:
    """Return the heading, the summary and the table of arguments of one type."""
    summary = " ".join((inspect.getdoc(component) or "").partition("\n\n")[0].split())
    descriptions = _collect_descriptions(component)
    rows = []
    for argument, default in _collect_defaults(component).items():
        is_required = default is inspect.Parameter.empty
        if not (is_required and argument in supplied_arguments):
            cells = (f"`{argument}`", "required" if is_required else f"`{default!r}`", descriptions.get(argument, ""))
            rows.append(f"| {' | '.join(cell.replace('|', r'\|') for cell in cells)} |")
    if not rows:
        return f"### {name}\n\n{summary}"
    return "\n".join([f"### {name}\n\n{summary}\n", "| Argument | Default | Description |", "|---|---|---|", *rows])


def _collect_defaults(component: type) -> Mapping[str, Any]:
    """Return the default of every named argument, or `inspect.Parameter.empty`."""
    parameters = inspect.signature(component, annotation_format=Format.STRING).parameters
    defaults = {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    for field in dataclasses.fields(component) if dataclasses.is_dataclass(component) else ():
        if field.init and field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults


def _collect_descriptions(component: type) -> dict[str, str]:
    """Return the `Args` and `Attributes` entries of `component` and of its base classes in dpobs, by name."""
    descriptions: dict[str, str] = {}
    for owner in reversed(component.__mro__):
        if owner is not component and not owner.__module__.startswith("dpobs."):
            continue
        docstring = inspect.cleandoc(owner.__doc__ or "") + "\n"
        for block in re.findall(r"^(?:Args|Attributes):\n((?: {4}.*\n)+)", docstring, re.MULTILINE):
            for names, text in re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", block, re.MULTILINE):
                descriptions |= dict.fromkeys(names.split(", "), " ".join(text.split()))
    return descriptions


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE_PATH.write_text(render_page(), "utf-8")


if __name__ == "__main__":
    main()
