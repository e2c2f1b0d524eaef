"""Makes ``python -m webml`` the same as ``webml``."""

from webml.cli.main import main

raise SystemExit(main())
