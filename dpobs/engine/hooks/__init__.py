"""The hooks that every training run registers, and the builder of a config's hooks."""

from dpobs.engine.hooks.builder import build_hook, is_unsupported_hook
from dpobs.engine.hooks.checkpoints import SafetensorsCheckpointHook
from dpobs.engine.hooks.logging import LoggingHook
from dpobs.engine.hooks.message_hub import MessageHubHook

__all__ = ["LoggingHook", "MessageHubHook", "SafetensorsCheckpointHook", "build_hook", "is_unsupported_hook"]
