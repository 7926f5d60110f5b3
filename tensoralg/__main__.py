"""``python -m tensoralg``."""

import sys

from tensoralg.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
