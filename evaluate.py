"""The same command as `harness evaluate`."""

import sys

from harness.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
