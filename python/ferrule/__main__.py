"""Hands over to the ferrule command, which the package carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).parent / "bin" / "ferrule"
    if not command.exists():
        sys.exit("ferrule: built without its command, which needs libminizip-dev, libjansson-dev and libstb-dev")
    os.execv(command, ["ferrule", *sys.argv[1:]])


if __name__ == "__main__":
    main()
