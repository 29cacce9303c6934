"""A verified Zarr store for frames and their patterned matrices."""

from ..stats.frames import Frame
from .dataset import Store, StoredFrame
from .fitting import fit_sources
from .layout import StoreError
from .layout import is_store as is_store
from .packing import pack
from .triangles import inflate
from .verification import verify
from .writer import StoreWriter

__all__ = ["Frame", "Store", "StoreError", "StoreWriter", "StoredFrame", "fit_sources", "inflate", "pack", "verify"]
