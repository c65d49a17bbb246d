"""The ferrule command. Text, serving and downloads are Python's; the rest goes to the package's C program."""

import os
import signal
import sys
from pathlib import Path

from . import _chat, _hub
from ._errors import ArgumentError, DeviceError, DeviceUnavailableError, Error, OutOfMemoryError


def _hand_over(words: list[str]) -> None:
    command = Path(__file__).parent / "bin" / "ferrule"
    if not command.exists():
        sys.exit("ferrule: built without its command, which needs libminizip-dev, libjansson-dev and libstb-dev")
    os.execv(command, ["ferrule", *(_hub.fetch(word) if word.startswith(_hub.PREFIX) else word for word in words)])


def main() -> None:
    words = sys.argv[1:]
    try:
        if words[:1] == ["chat"]:
            _chat.main(words[1:])
        elif words[:1] == ["serve"]:
            from ._serve import command

            command.main(words[1:])
        else:
            _hand_over(words)
    except Error as error:
        print(f"ferrule: {error}", file=sys.stderr)
        is_failure = isinstance(error, DeviceError | DeviceUnavailableError | OutOfMemoryError)
        sys.exit(2 if isinstance(error, ArgumentError) else 4 if is_failure else 3)
    except ModuleNotFoundError as error:
        extra = "serve" if words[:1] == ["serve"] else "text"
        print(
            f"ferrule: this needs the package {error.name}, which Ferrule's extra `{extra}` installs", file=sys.stderr
        )
        sys.exit(2)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
