"""Plugin loading: installed distributions by entry point, and standalone modules by path."""

import importlib
import logging
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Literal, NamedTuple

from dpobs.errors import DpobsError

ENTRY_POINT_GROUP = "dpobs.plugins"


class ComponentSource(NamedTuple):
    """The origin of a registered type: dpobs itself, an installed distribution, or a module imported by name."""

    kind: Literal["built-in", "plugin", "module"]
    name: str

    def __str__(self) -> str:
        return self.name if self.kind == "built-in" else f"{self.kind} {self.name}"


BUILT_IN = ComponentSource("built-in", "dpobs")

# The error message of every installed plugin that failed to import.
import_errors: dict[ComponentSource, str] = {}

_logger = logging.getLogger("dpobs")
_attempted_entry_points: set[str] = set()


def get_source(module_name: str) -> ComponentSource:
    """Return the origin of the module with the dotted name `module_name`."""
    package = module_name.partition(".")[0]
    if package == BUILT_IN.name:
        return BUILT_IN
    # Plugins may share a namespace package, so match an entry point's full module name before its top-level package.
    for source, entry_point in _find_entry_points():
        if f"{module_name}.".startswith(f"{entry_point.module}."):
            return source
    for source, entry_point in _find_entry_points():
        if entry_point.module.partition(".")[0] == package:
            return source
    return ComponentSource("module", module_name)


def load_installed_plugins() -> None:
    """Import every installed plugin once. A plugin that fails is logged, recorded in `import_errors` and skipped."""
    for source, entry_point in _find_entry_points():
        if entry_point.value in _attempted_entry_points:
            continue
        _attempted_entry_points.add(entry_point.value)
        try:
            entry_point.load()
        except (Exception, SystemExit) as error:  # third-party code may raise anything
            import_errors[source] = format_script_error(error)
            _logger.warning("%s failed to import and is skipped: %s", source, import_errors[source])


def import_from_directories(module_name: str, directories: Iterable[Path]) -> None:
    """Import a module from the first of `directories` that contains it, or else from `sys.path`.

    Args:
        module_name: A dotted module name.
        directories: The directories to search, in order.

    Raises:
        DpobsError: If a different module of the same name shadows the one in `directories`.
    """
    top_level_name = module_name.partition(".")[0]
    location = _find_module_file(top_level_name, directories)
    if location is None:
        importlib.import_module(module_name)
        return

    directory, local_file = location
    # The directory stays on sys.path, since data loader workers import the module again.
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()
    importlib.import_module(module_name)
    imported_file = getattr(sys.modules[top_level_name], "__file__", None)
    if not imported_file or Path(imported_file).read_bytes() != local_file.read_bytes():
        raise DpobsError(
            f"{local_file}: shadowed by another module named {top_level_name} ({imported_file or 'built in'}); "
            "rename one, or install this one"
        )


def import_file(path: Path) -> None:
    """Import a plugin from its .py file or its package directory.

    Raises:
        DpobsError: If `path` is neither, or the import fails.
    """
    if not (path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()):
        raise DpobsError(f"{path}: no such .py file or package")
    try:
        import_from_directories(path.resolve().stem, [path.resolve().parent])
    except (Exception, SystemExit) as error:
        raise DpobsError(f"{path}: cannot be loaded: {format_script_error(error)}") from None


def format_script_error(error: BaseException) -> str:
    """Format an exception from a config or plugin as one line, with the module-level statement's file and line."""
    message = " ".join(str(error).split())
    if isinstance(error, DpobsError):
        return message
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {message}{location}"


@cache
def _find_entry_points() -> list[tuple[ComponentSource, EntryPoint]]:
    """Return the entry point of every installed plugin with its source, in a deterministic order."""
    pairs = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        distribution_name = entry_point.dist.name if entry_point.dist else entry_point.name
        pairs.append((ComponentSource("plugin", distribution_name), entry_point))
    return sorted(pairs, key=str)


def _find_module_file(name: str, directories: Iterable[Path]) -> tuple[Path, Path] | None:
    """Return the first of `directories` that contains the top-level module or package `name`, and its source file."""
    for directory in directories:
        for file in (directory / f"{name}.py", directory / name / "__init__.py"):
            if file.is_file():
                return directory, file
    return None
