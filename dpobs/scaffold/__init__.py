"""Generation of a plugin package from templates, for `dpobs plugins new`."""

import keyword
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from dpobs import plugins
from dpobs.errors import DpobsError
from dpobs.io.atomic import write_atomically
from dpobs.utils.validation import validate_choice

# The name of each kind's registry in `dpobs.registry`, which the command line must not import to list the kinds.
KINDS = {
    "synthesizer": "SYNTHESIZERS",
    "backbone": "BACKBONES",
    "head": "HEADS",
    "loss": "LOSSES",
    "evaluator": "EVALUATORS",
    "dataset": "DATASETS",
}
_SHARED_TEMPLATES = ("pyproject", "readme")

# The output path of each template, relative to the package directory.
_OUTPUT_PATHS = {
    "pyproject": "pyproject.toml",
    "readme": "README.md",
    "module": "dpobs_$snake_name.py",
    "config": "configs/${snake_name}_compact.py",
    "test": "tests/test_$snake_name.py",
}


def write_plugin(name: str, parent_directory: Path, kind: str = "synthesizer") -> str:
    """Write an installable plugin package with a working component, a config and a test.

    Args:
        name: The package's directory name, such as "bird-droppings". The module and class names derive from it.
        parent_directory: Where to create that directory.
        kind: One of `KINDS`.

    Returns:
        A command that tries the component out.

    Raises:
        DpobsError: If `name` or `kind` is invalid, the directory exists, or the class name is taken.
    """
    validate_choice("plugin kind", kind, KINDS)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise DpobsError(f"'{name}' is not a valid package name; start with a letter, and join words with - or _")
    package_directory = parent_directory / name
    if package_directory.exists():
        raise DpobsError(f"{package_directory}: already exists; choose another name")

    unprefixed_name = re.sub(r"(?i)^dpobs[-_](?=[a-z])", "", name)
    words = re.split(r"[-_]|(?<=[a-z])(?=[A-Z])", unprefixed_name)  # at separators and camelCase boundaries
    substitutions = {
        "snake_name": "_".join(words).lower(),
        "kebab_name": "-".join(words).lower(),
        "class_name": "".join(word.capitalize() for word in words),
        "kind": kind,
    }
    _validate_class_name(substitutions["class_name"], kind)

    paths = {key: Path(Template(path).substitute(substitutions)) for key, path in _OUTPUT_PATHS.items()}
    substitutions["command"] = _format_command(kind, paths["config"])
    for key, path in paths.items():
        write_atomically(
            package_directory / path, Template(_read_template(key, kind)).substitute(substitutions).encode()
        )
    return _format_command(kind, package_directory / paths["config"])


def _format_command(kind: str, config_path: Path) -> str:
    if kind == "synthesizer":
        return f"dpobs synth {config_path.as_posix()} --preview"
    data_option = " --data DIRECTORY" if kind == "dataset" else ""
    return f"dpobs train {config_path.as_posix()}{data_option} --budget 2m"


def _validate_class_name(class_name: str, kind: str) -> None:
    from dpobs import registry

    plugins.load_installed_plugins()
    if existing_class := getattr(registry, KINDS[kind]).get_components().get(class_name):
        source = plugins.get_source(existing_class.__module__)
        raise DpobsError(f"the {kind} {class_name} is already registered by {source}; choose another name")
    shadows_import = re.search(rf"import .*\b{class_name}\b", _read_template("module", kind))
    if keyword.iskeyword(class_name) or shadows_import:
        raise DpobsError(f"{class_name} is a Python keyword or a name that the plugin imports; choose another name")


def _read_template(key: str, kind: str) -> str:
    filename = f"{key}.template" if key in _SHARED_TEMPLATES else f"{kind}_{key}.template"
    return (files("dpobs.scaffold") / filename).read_text(encoding="utf-8")
