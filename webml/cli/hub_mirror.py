"""Hands the tab model files from the desktop's Hugging Face cache.

The desktop and the tab then share one download, and a hub that sends no CORS headers still works.
"""

import re
from http import HTTPStatus
from pathlib import Path

_WORD = r"\w[\w.-]*"
_ROUTE = re.compile(
    rf"(?P<repository>{_WORD}(/{_WORD})?)/resolve/(?P<revision>{_WORD})"
    rf"/(?P<file>{_WORD}\.(json|txt|safetensors))",
    re.ASCII,
)


class HubError(Exception):
    """A file that cannot be had, with the HTTP status that tells the tab why."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def fetch(route: str) -> Path:
    """Return the file for ``REPOSITORY/resolve/REVISION/FILE``, downloading it if need be."""
    import huggingface_hub
    from huggingface_hub import errors

    match = _ROUTE.fullmatch(route)
    if match is None:
        raise HubError(HTTPStatus.NOT_FOUND, "not the name of a model file")
    repository, revision, file = match.group("repository", "revision", "file")
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is None:
            return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        raise HubError(HTTPStatus.BAD_GATEWAY, f"cannot reach the model hub: {error}") from None
    except errors.HfHubHTTPError as error:
        # The hub answers 401 for a repository that does not exist, so as to hide private ones.
        if error.response.status_code not in (401, 403, 404):
            raise HubError(HTTPStatus.BAD_GATEWAY, f"the model hub failed: {error}") from None
    except errors.HFValidationError:
        pass
    except OSError as error:
        raise HubError(HTTPStatus.BAD_GATEWAY, f"the download failed: {error}") from None
    raise HubError(HTTPStatus.NOT_FOUND, f"the model hub has no {file} in {repository}")
