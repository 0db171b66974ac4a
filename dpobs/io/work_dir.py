"""File names in a training run's work directory."""

BEST_FILENAME = "best.safetensors"  # the weights with the best validation metric
LATEST_FILENAME = "latest.safetensors"  # the checkpoint that a run resumes from
