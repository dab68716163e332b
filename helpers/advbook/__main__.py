"""`python -m advbook` is the `advbook` command."""

import sys

from advbook.cli import main

sys.exit(main())
