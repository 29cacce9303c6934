"""Runs a subcommand of `patterned` from this checkout, whether or not the package is installed."""

import gc
import sys
from pathlib import Path
from typing import NoReturn


def launch(command: str) -> NoReturn:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    gc.disable()  # collecting while torch loads finds nothing, and takes a tenth of the start-up time
    try:
        from patterned.cli import main
    except KeyboardInterrupt:  # torch takes a second or two to load
        sys.exit(130)
    gc.freeze()
    gc.enable()
    sys.exit(main([command, *sys.argv[1:]]))
