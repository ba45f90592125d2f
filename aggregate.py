"""The same command as `harness aggregate`."""

import sys

from harness.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["aggregate", *sys.argv[1:]]))
