"""Compiling with numba, with a cache on disk that cannot serve stale code or stop a run."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core import caching
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


@cache
def _source_hash() -> str:
    """Hash the whole package, since numba watches only the file of the function itself."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


class _SingleFileEntries(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A cache file that holds each key together with its code.

    numba keeps them apart and writes the keys first, so a full disk can leave old code under a new
    key.
    """

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):
            self._save_data(self._name_for(key), (self._stamp(key), data))

    def load(self, key: Any) -> Any:
        with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
            stamp, data = self._load_data(self._name_for(key))
            return data if stamp == self._stamp(key) else None
        return None

    def _stamp(self, key: Any) -> tuple[Any, ...]:
        return self._version, _source_hash(), key

    def _name_for(self, key: Any) -> Any:
        signature, machine, _ = key
        return self._data_name(int(sha256(f"{signature}{machine}".encode()).hexdigest()[:12], 16))


class _HomeLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """The user's cache folder, but only if the user has a home folder.

    Without one, numba would keep code under ./~, where other users may be able to write.
    """

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_absolute():
            raise FileNotFoundError("there is no home folder")
        super().ensure_cache_path()


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _HomeLocator)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _SingleFileEntries

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load cached code with only numba's runtime, and not with its whole compiler."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def compile_cached(**options: Any) -> Callable[[F], F]:
    """Return a decorator like `njit(**options)` that caches the code, if it can."""

    def decorate(function: F) -> F:
        compiled: Any = njit(**options)(function)
        # numba raises RuntimeError if the install is read-only and there is no home folder.
        with suppress(RuntimeError):
            compiled._cache = _Cache(function)
        return compiled  # type: ignore[no-any-return]

    return decorate
