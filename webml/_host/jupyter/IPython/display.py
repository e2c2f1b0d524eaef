"""The common names of `IPython.display`."""

import html
import json
import os
from pathlib import Path
from typing import Any, NoReturn

from webml.display._rich import Bundle, DisplayHandle, clear_output, display, set_matplotlib_formats

__all__ = [
    "HTML",
    "JSON",
    "SVG",
    "Audio",
    "Code",
    "DisplayHandle",
    "IFrame",
    "Image",
    "Javascript",
    "Latex",
    "Markdown",
    "Math",
    "Pretty",
    "Video",
    "YouTubeVideo",
    "clear_output",
    "display",
    "set_matplotlib_formats",
    "update_display",
]

_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def update_display(value: Any, *, display_id: str, **options: Any) -> None:
    """Show a value in the place of the one that has this name."""
    DisplayHandle(display_id).update(value, **options)


class _Text:
    """Text of one media type, given as it is or by the name of its file."""

    _KIND = "text/plain"

    def __init__(self, data: Any = None, *, filename: str | Path | None = None) -> None:
        if isinstance(data, Path) or (isinstance(data, str) and os.path.isfile(data)):
            filename = data
        data = Path(filename).read_bytes() if filename else data
        self.data = data.decode() if isinstance(data, bytes) else data

    def __repr__(self) -> str:
        return str(self.data)

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        return {self._KIND: self._form()}

    def _form(self) -> Any:
        return self.data or ""


class Pretty(_Text):
    """Plain text."""


class Code(_Text):
    """Source code, which is shown without colours."""

    def __init__(
        self, data: Any = None, *, filename: str | None = None, language: str = ""
    ) -> None:
        super().__init__(data, filename=filename)
        self.language = language


class HTML(_Text):
    """HTML, of which a page keeps the text, the tables and the pictures."""

    _KIND = "text/html"


class Markdown(_Text):
    """Markdown."""

    _KIND = "text/markdown"


class Latex(_Text):
    """Text with formulas between dollar signs."""

    _KIND = "text/latex"


class Math(Latex):
    """One formula."""

    def _form(self) -> str:
        return f"$$ {self.data.strip('$')} $$"


class SVG(_Text):
    """A drawing."""

    _KIND = "image/svg+xml"


class JSON(_Text):
    """A dict or a list."""

    _KIND = "application/json"

    def _form(self) -> Any:
        return json.loads(self.data) if isinstance(self.data, str) else self.data


class Image:
    """A PNG, JPEG, GIF or WebP picture, given by its bytes, its file or its address."""

    def __init__(
        self,
        data: bytes | str | Path | None = None,
        url: str | None = None,
        filename: str | Path | None = None,
        format: str | None = None,
        *,
        width: int | None = None,
        height: int | None = None,
    ) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://")):
            data, url = None, data
        source = filename or data
        if not (source or url):
            raise ValueError("Image: give its bytes, its file or its address")
        self.data = Path(source).read_bytes() if isinstance(source, str | Path) else source
        self.url = url
        self.format = _format(self.data) if self.data else format
        self._size = {name: size for name, size in (("width", width), ("height", height)) if size}

    def __repr__(self) -> str:
        return f"<Image at {self.url}>" if self.url else f"<{self.format} image>"

    def _repr_mimebundle_(self, **_: Any) -> tuple[Bundle, Bundle]:
        if self.data:
            kind = f"image/{self.format}"
            return {kind: self.data}, {kind: self._size}
        fields = {"src": self.url, **self._size}.items()
        attributes = " ".join(f'{name}="{html.escape(str(value))}"' for name, value in fields)
        return {"text/html": f"<img {attributes}>"}, {}


def _format(data: bytes) -> str:
    for signature, name in _SIGNATURES.items():
        if data.startswith(signature):
            return name
    raise ValueError("Image: this is no PNG, JPEG, GIF or WebP picture")


class _Unsupported:
    def __new__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(
            f"IPython.display.{cls.__name__} is not supported: webml shows text and pictures, and "
            "runs no scripts, frames or players"
        )


Audio, IFrame, Javascript, Video, YouTubeVideo = (
    type(name, (_Unsupported,), {})
    for name in ("Audio", "IFrame", "Javascript", "Video", "YouTubeVideo")
)
