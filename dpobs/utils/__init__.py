"""General helpers, one module per job."""
