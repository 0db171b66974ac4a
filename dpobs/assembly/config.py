"""Loading of config files into validated dicts of JSON values."""

import codecs
import copy
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn

from mmengine.config import Config
from mmengine.logging import MMLogger

from dpobs import plugins
from dpobs.assembly.mmengine_keys import UNSUPPORTED_KEYS, reject_unsupported_keys
from dpobs.assembly.optimizer_config import apply_wrapper_type, drop_inherited_arguments, track_inherited_arguments
from dpobs.assembly.validation import KEY_TYPES, RUNTIME_KEY_TYPES, select_config_keys, validate_stage_names
from dpobs.errors import DpobsError
from dpobs.utils.validation import validate_choice, validate_type

_DEFAULTS = {
    "data": {},
    "train_cfg": {},
    "seed": 0,
    "compile": False,
    "sync_bn": None,
    "load_from": None,
    "custom_hooks": [],
    "default_hooks": {},
}

# The types that the names in MMEngine's `default_hooks` imply.
_DEFAULT_HOOK_TYPES = {
    "runtime_info": "RuntimeInfoHook",
    "timer": "IterTimerHook",
    "sampler_seed": "DistSamplerSeedHook",
    "logger": "LoggerHook",
    "param_scheduler": "ParamSchedulerHook",
    "checkpoint": "CheckpointHook",
}


def find_config(name: str | Path) -> Path:
    """Return the path of a config.

    Args:
        name: The path of a config file, or the name of a shipped config.

    Raises:
        DpobsError: If `name` is neither.
    """
    path = Path(name)
    if path.is_file():
        return path
    shipped_configs = list_shipped_configs()
    has_directory = path.name != str(name)
    if has_directory:
        remedy = f"; for the shipped config, pass the name {path.stem}" if path.stem in shipped_configs else ""
        raise DpobsError(f"{path}: no such config file{remedy}")
    return shipped_configs[validate_choice("config", path.name.removesuffix(".py"), shipped_configs)]


def list_shipped_configs() -> dict[str, Path]:
    """Return the path of every config in the package by name, excluding the base configs."""
    directory = _get_shipped_directory()
    paths = [*directory.glob("[!_]*.py"), *directory.glob("[!_]*/[!_]*.py")]
    return {path.stem: path for path in sorted(paths)}


def load_config(
    name: str | Path, options: Mapping[str, Any] | None = None, data: str | Path | None = None
) -> dict[str, Any]:
    """Load and validate a config, and import its `custom_imports`.

    Args:
        name: The path of a config file, or the name of a shipped config.
        options: Overrides by dotted key, such as `{"data.samples.val": 2}`.
        data: The dataset directory, which overrides `data.root`.

    Returns:
        The config as a nested dict of JSON values, with defaults filled in and its helper variables removed.
        `default_hooks` is moved into `custom_hooks`, and `optim_wrapper.type` into `train_cfg.precision`.

    Raises:
        DpobsError: If the file or one of its imports fails to load, or a key is missing, misspelled or of the
            wrong type.
    """
    path = find_config(name)
    # A config outside the package inherits a shipped one through this variable.
    os.environ["DPOBS_CONFIGS"] = _get_shipped_directory().as_posix()
    plugins.load_installed_plugins()
    with _wrap_script_errors(path), _disable_mmengine_logger(), _accept_byte_order_marks(), track_inherited_arguments():
        file_config = Config.fromfile(path, import_custom_modules=False, lazy_import=False)
    try:
        config = _complete_config(select_config_keys(file_config.to_dict(), file_config.text), options or {})
    except DpobsError as error:
        raise DpobsError(f"{path}: {error}") from None
    if custom_imports := config.get("custom_imports"):
        _import_custom_modules(path, custom_imports, _list_source_files(file_config))
    return merge_options(config, {}, data)


def merge_options(config: dict[str, Any], options: Mapping[str, Any], data: str | Path | None) -> dict[str, Any]:
    """Return a copy of `config` with overrides applied.

    Args:
        config: A nested dict.
        options: Overrides by dotted key.
        data: The dataset directory, which overrides `data.root` unless it is None.

    Raises:
        DpobsError: If an option has an unknown top-level key or does not match the structure of `config`.
    """
    merged = _apply_options(config, options)
    if data is not None:
        merged["data"]["root"] = str(data)
    return drop_inherited_arguments(merged)


def strip_paths(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` without local paths and runtime keys, for weights files, which get published.

    `data.root` becomes None, and every other absolute path is reduced to its filename. The runtime keys may change on
    resume, and `visualizer` can contain an API token.
    """

    def strip_directory(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strip_directory(item) for key, item in value.items()}
        if isinstance(value, str) and Path(value).is_absolute():
            return Path(value).name
        return value

    stored = {key: value for key, value in config.items() if key not in RUNTIME_KEY_TYPES}
    return strip_directory(stored | {"data": config["data"] | {"root": None}})


def _apply_options(config: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    merged = Config(copy.deepcopy(config))
    apply_wrapper_type(merged)
    for key, value in options.items():
        if (top_level_key := key.split(".")[0]) not in UNSUPPORTED_KEYS:
            validate_choice("config key", top_level_key, KEY_TYPES)
        try:
            with track_inherited_arguments():
                merged.merge_from_dict({key: copy.deepcopy(value)})
        except (KeyError, TypeError) as error:
            raise DpobsError(f"option {key}: cannot be merged into the config ({error})") from None
        apply_wrapper_type(merged)
    result = _drop_delete_flags(merged.to_dict())
    reject_unsupported_keys(result)
    return result


def _drop_delete_flags(section: Any) -> Any:
    """Remove each `_delete_` that mmengine left because there was no inherited dict to replace."""
    if not isinstance(section, dict):
        return section
    return {key: _drop_delete_flags(value) for key, value in section.items() if key != "_delete_"}


def _complete_config(file_values: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `options` and the defaults, and validate the result."""
    config = _convert_to_json_values(_DEFAULTS | _apply_options({"data": {}} | file_values, options))
    if missing_keys := [key for key in KEY_TYPES if key not in config and key not in RUNTIME_KEY_TYPES]:
        raise DpobsError(f"missing {', '.join(missing_keys)}; set or inherit them (see docs/configs.md)")
    for key, value in config.items():
        validate_type(key, value, KEY_TYPES[key])
    validate_stage_names(config["stages"])
    default_hooks = []
    for name, hook in config.pop("default_hooks").items():
        validate_type(f"default_hooks.{name}", hook, Mapping | None)
        if hook is not None:
            default_hooks.append({"type": _DEFAULT_HOOK_TYPES.get(name, name)} | hook)
    return config | {"custom_hooks": default_hooks + config["custom_hooks"]}


def _get_shipped_directory() -> Path:
    return Path(str(files("dpobs.configs")))


def _convert_to_json_values(config: dict[str, Any]) -> dict[str, Any]:
    def reject_value(value: object) -> NoReturn:
        raise DpobsError(
            f"{value!r} is not JSON-serializable; use only numbers, strings, lists and dicts, and name types by string"
        )

    return json.loads(json.dumps(config, default=reject_value))


def _list_source_files(config: Config) -> list[Path]:
    """Return the files that `config` was merged from, bases first. `Config.text` has each path on its own line."""
    return [Path(line) for line in config.text.splitlines() if line.endswith(".py") and Path(line).is_absolute()]


def _import_custom_modules(path: Path, custom_imports: Mapping[str, Any], source_files: Sequence[Path]) -> None:
    """Import modules from the directory of any of `source_files`, or from its parent if it is named `configs`."""
    shipped_directory = _get_shipped_directory()
    directories = [file.parent for file in reversed(source_files) if not file.is_relative_to(shipped_directory)]
    directories += [directory.parent for directory in directories if directory.name == "configs"]
    with _wrap_script_errors(path):
        for key in custom_imports:
            validate_choice("custom_imports key", key, ("imports", "allow_failed_imports"))
        module_names = custom_imports["imports"]
        if isinstance(module_names, str):
            module_names = [module_names]
        for module_name in module_names:
            plugins.import_from_directories(module_name.removesuffix(".py"), directories)


@contextmanager
def _wrap_script_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # configs and their imports are user scripts, which may raise anything
        raise DpobsError(f"{path}: cannot be loaded: {plugins.format_script_error(error)}") from None


@contextmanager
def _disable_mmengine_logger() -> Iterator[None]:
    """Suppress the line that mmengine logs for every environment variable that a config reads."""
    logger = MMLogger.get_current_instance()
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def _accept_byte_order_marks() -> Iterator[None]:
    """Make mmengine skip the UTF-8 BOM that Windows editors write, in a config and in all of its bases.

    mmengine has no encoding option. It parses a temporary copy of each file, which the wrapped method writes.
    """
    config_class: Any = Config
    write_copy = config_class._substitute_predefined_vars

    def write_copy_without_bom(filename: str, copy_filename: str) -> None:
        write_copy(filename, copy_filename)
        copy_path = Path(copy_filename)
        copy_path.write_bytes(copy_path.read_bytes().removeprefix(codecs.BOM_UTF8))

    config_class._substitute_predefined_vars = staticmethod(write_copy_without_bom)
    try:
        yield
    finally:
        config_class._substitute_predefined_vars = staticmethod(write_copy)
