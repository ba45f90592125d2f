"""The same command as `harness train`."""

import sys

from harness.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
