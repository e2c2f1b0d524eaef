"""What can keep a package from a tab. Each message is one line for the user."""


class PackageError(Exception):
    """A package cannot be had."""


class UnreachableError(PackageError):
    """The host that has a package gave no answer."""

    def __init__(self, name: str, host: str) -> None:
        super().__init__(f"could not fetch {name}, since {host} gave no answer: check your network")


def no_build(requirement: object) -> PackageError:
    """Return the error for a requirement that no wheel meets."""
    return PackageError(
        f"{requirement} has no build for a tab: neither Pyodide's distribution nor PyPI has a "
        "wheel of it in pure Python or for Pyodide"
    )
