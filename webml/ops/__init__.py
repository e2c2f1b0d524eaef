"""The ops: one file a family, each forward beside its backward."""
