"""zlib and gzip: those of zlib-ng if it is installed, which are several times faster."""

from __future__ import annotations

from importlib import import_module
from typing import Any

_ARE_NG = ("zlib_ng.zlib_ng", "zlib_ng.gzip_ng")
zlib: Any
gzip: Any
try:
    zlib, gzip = map(import_module, _ARE_NG)
except ImportError:
    zlib, gzip = map(import_module, ("zlib", "gzip"))
