"""Shows any value in the richest form that it offers, by Jupyter's `_repr_*_` protocols."""

import base64
import functools
import io
import sys
import uuid
import weakref
from collections.abc import Collection
from typing import Any, NamedTuple

from webml.display import _screens

Bundle = dict[str, Any]
"""The forms of one value, by media type."""

_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
}

displayed_figures: weakref.WeakSet[Any] = weakref.WeakSet()
"""The figures that the end of a cell need not show again."""


class DisplayHandle(NamedTuple):
    """Names an output, so that it can be replaced."""

    display_id: str

    def display(self, value: Any, **options: Any) -> None:
        """Show a value under this name."""
        display(value, display_id=self.display_id, **options)

    def update(self, value: Any, **options: Any) -> None:
        """Show a value in the place of the last one."""
        self.display(value, update=True, **options)


def display(
    *values: Any,
    include: Collection[str] | None = None,
    exclude: Collection[str] | None = None,
    metadata: Bundle | None = None,
    display_id: str | bool | None = None,
    raw: bool = False,
    clear: bool = False,
    update: bool = False,
) -> DisplayHandle | None:
    """Show each value, as IPython's function of this name does. A terminal gets its text."""
    name = uuid.uuid4().hex if display_id is True else display_id or None
    if clear:
        clear_output(wait=True)
    for value in values:
        data, details = (value, {}) if raw else _represent(value)
        kept = [kind for kind in data if kind in (include or data) and kind not in (exclude or ())]
        details = {**details, **(metadata or {})}
        _publish({kind: data[kind] for kind in kept}, details, id=name, isUpdate=update)
    return DisplayHandle(name) if name else None


def show_result(value: Any) -> None:
    """Show the value of a cell's last expression."""
    if value is not None:
        _publish(*_represent(value), isResult=True)


def clear_output(wait: bool = False) -> None:
    """Empty the cell's output, at once or when there is more. A terminal keeps what it has."""
    if page := _screens.page():
        page.send({"kind": "clear", "wait": wait})


def set_matplotlib_formats(*formats: str, **options: Any) -> None:
    """Let a notebook go on that prefers another format for its figures, and say what it gets."""
    if options or (formats and "png" not in formats):
        print("webml: figures are shown as plain PNG, whatever format is set", file=sys.stderr)


def figure_bundle(figure: Any) -> Bundle:
    """Return the forms of a matplotlib figure, which offers none by itself."""
    if _screens.page() is None:
        _advise_saving()
        return {"text/plain": repr(figure)}
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi="figure", bbox_inches="tight")
    return {"text/plain": repr(figure), "image/png": file.getvalue()}


@functools.cache
def _advise_saving() -> None:
    print("webml: a terminal cannot show figures: keep them with savefig", file=sys.stderr)


def _publish(data: Bundle, metadata: Bundle, **options: Any) -> None:
    if (page := _screens.page()) and data:
        data = {
            kind: base64.b64encode(form).decode() if isinstance(form, bytes) else form
            for kind, form in data.items()
        }
        page.send({"kind": "bundle", "data": data, "metadata": metadata, **options})
    elif "text/plain" in data:
        print(data["text/plain"])


def _represent(value: Any) -> tuple[Bundle, Bundle]:
    """Return a value's forms and their metadata. One that shows itself has none."""
    # Methods are looked up on the class, since some objects claim to have every attribute.
    if hasattr(type(value), "_ipython_display_"):
        _ask(value, "_ipython_display_")
        return {}, {}
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(value, figures.Figure):
        displayed_figures.add(value)
        return figure_bundle(value), {}
    if _screens.page() is None:
        return {"text/plain": repr(value)}, {}
    forms, details = _ask(value, "_repr_mimebundle_", include=None, exclude=None)
    data, metadata = dict(forms or {}), dict(details)
    for kind, method in _METHODS.items():
        has_picture = any(each.startswith("image/") for each in data)
        if kind in data or (kind.startswith("image/") and has_picture):
            continue
        form, details = _ask(value, method)
        if form is not None:
            data[kind] = form
            metadata |= {kind: details} if details else {}
    return {"text/plain": repr(value), **data}, metadata


def _ask(value: Any, method: str, **arguments: Any) -> tuple[Any, Bundle]:
    """Return what a method of the protocol gives, if anything, and the metadata that it adds."""
    if not callable(getattr(type(value), method, None)):
        return None, {}
    try:
        answer = getattr(value, method)(**arguments)
    except NotImplementedError:
        answer = None
    except Exception as error:  # The value's other forms can still be shown.
        print(f"webml: {type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
        answer = None
    return (answer[0], answer[1] or {}) if isinstance(answer, tuple) else (answer, {})
