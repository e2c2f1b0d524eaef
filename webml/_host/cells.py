"""Runs the code of docs examples, embedded cells and the playground."""

import sys
from typing import Any

from pyodide.code import eval_code_async


async def evaluate(source: str) -> Any:
    """Run source in the shared namespace, and return the value of a last expression."""
    return await eval_code_async(source, vars(sys.modules["__main__"]))
