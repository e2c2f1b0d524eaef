"""Plain data that every layer shares: dtypes, layouts, storages and instructions."""
