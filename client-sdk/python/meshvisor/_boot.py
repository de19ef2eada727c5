"""The script that a pool's template runs. It takes on the caller's view of what can be imported."""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

ENCLOSURE_FD = 7


class ListedFinder:
    """For a folder that the sandbox may not list, though it may read the modules in it."""

    def __init__(self, places: dict[str, str]) -> None:
        self._places = places

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        place = self._places.get(name.rpartition(".")[2])
        if place is None or not os.path.isdir(place):
            return spec_from_file_location(name, place) if place else None
        namespace = ModuleSpec(name, None)
        namespace.submodule_search_locations = [place]
        return namespace


def read_enclosure() -> bytes:
    """By offset, since other processes share the descriptor's."""
    size, pieces = 0, []
    while piece := os.pread(ENCLOSURE_FD, os.fstat(ENCLOSURE_FD).st_size - size, size):
        pieces.append(piece)
        size += len(piece)
    os.close(ENCLOSURE_FD)
    return b"".join(pieces)


def import_our_package() -> None:
    """The very one that the caller has, wherever it found that."""
    spec = spec_from_file_location("meshvisor", os.path.abspath("__init__.py"))
    assert spec and spec.loader
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def main() -> None:
    setting = marshal.loads(read_enclosure())
    import_our_package()
    sys.path[:], sys.argv[:] = setting["path"], setting["argv"]
    for folder, places in setting["listed"].items():
        sys.path_importer_cache[folder] = ListedFinder(places)  # type: ignore[assignment]
    sys.modules["__main__"] = ModuleType("__main__")

    from meshvisor._worker import work

    work(setting)


if __name__ == "__main__":
    main()
