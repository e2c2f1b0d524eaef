"""The workloads that the site's benchmark page and `python -m benchmarks` both measure."""
