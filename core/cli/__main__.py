"""`python -m core.cli` is the `friendshot` command of a checkout that isn't installed."""

import sys

from core.cli import main

sys.exit(main())
