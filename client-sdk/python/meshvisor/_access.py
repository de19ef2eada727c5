"""What Python must read in a sandbox, in order to import what the caller can."""

import os
import sys
from collections.abc import Iterable
from importlib.machinery import all_suffixes

from ._library import FOLDER

_INSTALLED = ("site-packages", "dist-packages")


def _interpreters_folders() -> list[str]:
    """Not the whole of a prefix, which may be a project's folder or ~/.local."""
    names = ["lib", "lib64"]
    if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        names.append("share")  # conda's libraries keep their data there
    return [os.path.join(prefix, name) for prefix in (sys.base_prefix, sys.base_exec_prefix)
            for name in names]


def _is_installed(entry: str) -> bool:
    return any(part in _INSTALLED for part in entry.split(os.sep)) or any(
        (entry + os.sep).startswith(folder + os.sep) for folder in _interpreters_folders())


def installed_paths(entries: Iterable[str]) -> list[str]:
    """The interpreter, this package, and those entries of sys.path that hold installed ones."""
    paths = [os.path.realpath(sys.executable), os.path.join(sys.prefix, "pyvenv.cfg"), FOLDER,
             *_interpreters_folders(), *filter(_is_installed, entries)]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


class Importables:
    """The modules and packages in other entries, such as the script's folder, and nothing else."""

    def __init__(self, entries: Iterable[str], preload: Iterable[str]) -> None:
        self.paths: list[str] = []
        self.listed: dict[str, dict[str, str]] = {}  # by folder: each name's file or namespace
        # Any folder could be a namespace package, so only those that are used as one count.
        self._in_use = {*sys.modules, *(name.rsplit(".", dots)[0] for name in preload
                                        for dots in range(name.count(".") + 1))}
        for entry in entries:
            if os.path.isfile(entry):  # an archive
                self.paths.append(entry)
            elif not _is_installed(entry):
                self._list(entry, "")

    def _list(self, folder: str, package: str) -> None:
        try:
            files = set(os.listdir(folder))
        except OSError:
            return
        places = self.listed[folder] = {}
        for name in filter(str.isidentifier, {file.partition(".")[0] for file in files}):
            if place := self._place_of(folder, name, files, package):
                places[name] = place

    def _place_of(self, folder: str, name: str, files: set[str], package: str) -> str | None:
        """In the order that Python looks."""
        path = os.path.join(folder, name)
        for suffix in all_suffixes() if name in files else ():
            if os.path.isfile(start := os.path.join(path, "__init__" + suffix)):
                self.paths.append(path)
                return start
        for suffix in all_suffixes():
            if name + suffix in files and os.path.isfile(path + suffix):
                self.paths.append(path + suffix)
                return path + suffix
        if package + name in self._in_use and os.path.isdir(path):
            self._list(path, f"{package}{name}.")
            return path
        return None
