"""The ``webml`` command. Desktop only, and private: nothing here is a Python API."""
