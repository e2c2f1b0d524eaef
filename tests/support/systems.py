"""What tests need to know about the operating system."""

import os

import pytest

#: For a test of signals, file modes, resource limits or make.
posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no such thing")
