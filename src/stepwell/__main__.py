"""The `stepwell` command."""

import sys

from stepwell._launch import USAGE, launch


def main() -> None:
    if sys.argv[1:2] != ["run"]:
        sys.exit(USAGE)
    launch(sys.argv[2:])


if __name__ == "__main__":
    main()
