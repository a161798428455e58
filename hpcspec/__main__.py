"""`python -m hpcspec` is the `hpcspec` command."""

import sys

from hpcspec.cli import main

sys.exit(main())
