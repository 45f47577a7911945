"""`python -m formulareg`."""

import sys

from formulareg.cli import main

if __name__ == "__main__":
    sys.exit(main())
