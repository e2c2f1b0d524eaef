"""The older names of `webml.profiler`."""

from webml._lazy import export_lazily

export_lazily(__name__, {"webml.profiler._older": "profile", "webml.profiler": "record_function"})
