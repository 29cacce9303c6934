"""Run the command with nothing compiled, neither by us nor by the driver, so that first calls include all of it."""

import os
import sys
import tempfile

from .command import main

with tempfile.TemporaryDirectory() as empty:
    os.environ.update(PATTERNED_CACHE_DIR=empty, CUDA_CACHE_PATH=os.path.join(empty, "driver"))
    sys.exit(main())
