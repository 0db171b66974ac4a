"""The registries that configs build from. Each imports its built-in components on first use."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import mmengine.registry
from mmengine.registry import Registry

from dpobs import plugins
from dpobs.errors import DpobsError
from dpobs.utils.validation import build_from_config, create_unknown_name_error, validate_type

_MMENGINE_REGISTRIES = ("MODELS", "METRICS", "DATASETS")  # where users of other mmengine projects register


class ComponentRegistry(Registry):
    """A registry that builds registered types only.

    mmengine's `Registry` falls back to importing any dotted name, which would let a weights file run code.

    Args:
        name: The category of component, as error messages name it.
        location: The module whose import registers the built-in components.
        base_class_name: The class in `location` that every registered class must subclass, if there is one.

    Attributes:
        build_component: Builds a registered type from its arguments. `location` may replace it to adapt plain modules.
    """

    def __init__(self, name: str, location: str, base_class_name: str | None = None) -> None:
        super().__init__(name, scope="dpobs", locations=[location])
        self.location = location
        self.base_class_name = base_class_name
        self.build_component: Callable[[Any, Mapping[str, Any]], Any] = build_from_config
        self._conflict_messages: dict[str, str] = {}  # by type name

    def get_components(self) -> dict[str, Any]:
        """Return the registered types by name, excluding those of broken plugins. Does not load installed plugins."""
        self.import_from_location()
        return {
            name: component
            for name, component in self.module_dict.items()
            if _get_component_source(component) not in plugins.import_errors
        }

    def get(self, key: str) -> Any:
        """Return the type registered as `key`. Installed plugins are loaded only if it is not built in.

        Raises:
            DpobsError: If `key` is not registered, is registered by two plugins, lacks the base class or is abstract.
        """
        validate_type(f"{self.name} type", key, str)
        if _get_component_source(self.get_components().get(key)) != plugins.BUILT_IN:
            plugins.load_installed_plugins()
        if key in self._conflict_messages:
            raise DpobsError(self._conflict_messages[key])
        components = self.get_components()
        if key not in components:
            self._reject_mmengine_type(key)
            failures = "".join(f" ({source} is broken: {error})" for source, error in plugins.import_errors.items())
            raise DpobsError(f"{create_unknown_name_error(self.name, key, components)}{failures}")
        self._validate_class(key, components[key])
        return components[key]

    def build(self, cfg: Mapping[str, Any], **defaults: Any) -> Any:
        """Build a component from its config.

        Args:
            cfg: `dict(type=..., **arguments)`.
            **defaults: Constructor arguments that `cfg` may override.

        Raises:
            DpobsError: If the type is missing or unknown, or an argument is invalid.
        """
        if not isinstance(cfg, Mapping) or "type" not in cfg:
            raise DpobsError(f"{self.name} config must be dict(type=..., ...), got {cfg!r}")
        arguments = {**defaults, **cfg}
        component = self.get(arguments.pop("type"))
        return self.build_component(component, arguments)

    def _validate_class(self, key: str, component: object) -> None:
        if not isinstance(component, type):  # a factory function
            return
        if self.base_class_name is not None:
            base_class = getattr(importlib.import_module(self.location), self.base_class_name)
            if not issubclass(component, base_class):
                raise DpobsError(
                    f"{self.name} {key} subclasses {component.__bases__[0].__name__}, but must subclass "
                    f"{self.location}.{self.base_class_name}; see docs/plugins.md"
                )
        if inspect.isabstract(component):
            method_names = ", ".join(sorted(vars(component)["__abstractmethods__"]))
            raise DpobsError(f"{self.name} {key} is abstract; implement {method_names}")

    def _reject_mmengine_type(self, key: str) -> None:
        for registry_name in _MMENGINE_REGISTRIES:
            if key in getattr(mmengine.registry, registry_name).module_dict:
                requirement = f" as a {self.location}.{self.base_class_name}" if self.base_class_name else ""
                raise DpobsError(
                    f"unknown {self.name} '{key}': it is in mmengine's {registry_name}, which dpobs does not build "
                    f"from; register it in dpobs.registry{requirement}"
                )

    def _register_module(self, module: Any, module_name: str | list[str] | None = None, force: bool = False) -> None:
        """Register `module`, rejecting a name that another module registered. `force` replaces non-built-in types."""
        names = [module_name] if isinstance(module_name, str) else module_name or [module.__name__]
        source = _get_component_source(module)
        # get_components imports the built-in types, so they take precedence regardless of import order.
        registered = self.module_dict if source == plugins.BUILT_IN else self.get_components()
        for name in registered.keys() & names:
            owner = _get_component_source(registered[name])
            is_same_module = registered[name].__module__ == module.__module__
            if is_same_module or (force and owner != plugins.BUILT_IN):
                continue
            message = f"the {self.name} '{name}' is registered by both {owner} and {source}; rename one"
            if owner != plugins.BUILT_IN:  # the name is ambiguous, so `get` must reject it too
                self._conflict_messages[name] = message
            raise DpobsError(message)
        super()._register_module(module, names, force=True)


SYNTHESIZERS = ComponentRegistry("synthesizer", "dpobs.synthesis", "Synthesizer")
PSF_BANKS = ComponentRegistry("PSF bank", "dpobs.optics")
BACKBONES = ComponentRegistry("backbone", "dpobs.models.backbones")
HEADS = ComponentRegistry("head", "dpobs.models.heads")
FUSIONS = ComponentRegistry("fusion", "dpobs.models.layers.fusion")
MODELS = ComponentRegistry("model", "dpobs.models.restorers", "RestorationModel")
LOSSES = ComponentRegistry("loss", "dpobs.models.losses")
EVALUATORS = ComponentRegistry("evaluator", "dpobs.evaluation", "Evaluator")
DATASETS = ComponentRegistry("dataset", "dpobs.datasets", "SampleSet")
TRANSFORMS = ComponentRegistry("transform", "dpobs.datasets.transforms")
SCHEDULES = ComponentRegistry("schedule", "dpobs.engine.schedulers")

REGISTRIES = (
    SYNTHESIZERS,
    PSF_BANKS,
    BACKBONES,
    HEADS,
    FUSIONS,
    MODELS,
    LOSSES,
    EVALUATORS,
    DATASETS,
    TRANSFORMS,
    SCHEDULES,
)


def find_plugin_types(config: Any) -> dict[str, plugins.ComponentSource]:
    """Return the source of every type in the model config `config` that a plugin added, by type name."""
    component_tables = [registry.get_components() for registry in (BACKBONES, HEADS, FUSIONS, MODELS)]
    sources = {}
    for name in _iterate_type_names(config):
        for components in component_tables:
            if name in components and (source := _get_component_source(components[name])) != plugins.BUILT_IN:
                sources[name] = source
    return sources


def _get_component_source(component: object) -> plugins.ComponentSource:
    return plugins.get_source(getattr(component, "__module__", ""))


def _iterate_type_names(config: Any) -> Iterator[str]:
    if isinstance(config, Mapping):
        if isinstance(config.get("type"), str):
            yield config["type"]
        for value in config.values():
            yield from _iterate_type_names(value)
    elif isinstance(config, list):
        for item in config:
            yield from _iterate_type_names(item)
