"""Networks: backbones compute features, heads map features to outputs, and restorers combine the two."""
