"""Files, archives, the hub, blocking and progress. Nothing here knows a tensor or a model."""
