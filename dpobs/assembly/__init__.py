"""Config loading, validation and comparison, and builders for the components of a config."""
