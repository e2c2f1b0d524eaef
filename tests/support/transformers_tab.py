"""Tabs that can import transformers. They fetch the pinned wheels, as a user's tab does."""

import contextlib
import importlib
import os

from webml._host import packages

# regex is compiled, and only Pyodide's distribution has it for a tab.
REGEX = {"regex/__init__.py": "from re import *"}


@contextlib.contextmanager
def hosts_with_regex():
    """The tabs that are made inside it get `re` in the place of `regex`."""
    from package_hosts import make_wheel, package_hosts

    with package_hosts(make_wheel("regex", "2026.1.1", REGEX)) as hosts:
        yield hosts


async def load(store, *names, **environment):
    """In a tab, import libraries as a program's first lines do. `store` keeps their bytecode."""
    os.environ.update(environment)
    packages.enable(store)
    for name in names:
        importlib.import_module(name)
    await packages.finish()
