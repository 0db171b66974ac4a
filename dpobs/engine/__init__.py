"""Training and testing from configs. All workarounds for MMEngine's runner are in this package."""
