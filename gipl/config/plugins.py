"""Finding and importing the class that a `_target_` names, whether it is ours or the user's."""

import importlib
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from gipl.errors import UserError, first_line
from gipl.files import file_digest


def is_ours(target: str) -> bool:
    return target.startswith("gipl.")


@contextmanager
def importable(folders: Iterable[str | Path]) -> Iterator[None]:
    """Let Python also import from these folders. They come last, so they cannot hide an installed package."""
    added = [path for path in dict.fromkeys(str(Path(folder).absolute()) for folder in folders) if path not in sys.path]
    sys.path.extend(added)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = [path for path in sys.path if path not in added]


def import_class(target: str, base: type = object) -> type:
    module, _, name = target.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise _not_found(target, first_line(error)) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{target} is not a subclass of {base.__module__}.{base.__name__}. Name a class that is.")
    return found


def source_digest(target: str) -> str | None:
    """A digest of the file that defines a user's own class, so that editing the file makes a new run.

    It imports nothing. It is None for gipl's classes and for those of installed packages.
    """
    module = target.rpartition(".")[0]
    if is_ours(target):
        return None
    if module == "__main__" and not hasattr(sys.modules[module], "__file__"):
        return _notebook_token(import_class(target))
    path = Path(str(sys.modules[module].__file__) if module == "__main__" else _origin(module, target))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return None if is_installed or not path.is_file() else file_digest(path)[:16]


def _origin(module: str, target: str) -> str:
    package, *inner = module.split(".")
    if not (spec := find_spec(package)):
        raise _not_found(target, f"there is no module {package}")
    for name in inner:
        spec = PathFinder.find_spec(name, list(spec.submodule_search_locations or ())) or spec
    return str(spec.origin)


@cache
def _notebook_token(_: type) -> str:
    """A class in a notebook has no file, so each definition of it counts as new code."""
    return uuid.uuid4().hex[:16]


def _not_found(target: str, cause: str) -> UserError:
    return UserError(
        f"The class {target} cannot be imported ({cause}). Check its name. Its module must be installed, or lie in "
        "--config-dir or the working folder."
    )
