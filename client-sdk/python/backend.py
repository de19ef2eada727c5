"""Builds the wheel, for pip (PEP 517). All the compiling is the autotools build's.

The wheel has the package, meshvisord and meshadm, and in `_libs` each library that those need
beyond the C library.
"""

import base64
import hashlib
import io
import os
import re
import shutil
import subprocess
import sysconfig
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads(Path("pyproject.toml").read_text())["project"]
STEM = f"{PROJECT['name']}-{PROJECT['version']}"
TAG = "cp311-abi3-" + re.sub("[-.]", "_", sysconfig.get_platform())
BINARIES = ["_native.abi3.so", "meshadm", "meshvisord"]
OF_GLIBC = re.compile(r"lib(c|dl|m|pthread|rt)\.so")


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def _run(folder: Path, *command: str) -> None:
    # An RPATH and no RUNPATH, since it then holds for the libraries' own needs too.
    flags = {"LD_RUN_PATH": "$ORIGIN/_libs",
             "LDFLAGS": os.environ.get("LDFLAGS", "") + " -s -Wl,--disable-new-dtags",
             "CPYTHON_CFLAGS": "-I" + sysconfig.get_path("include"), "CPYTHON_LIBS": " "}
    if subprocess.run(["env", *command], cwd=folder, env=os.environ | flags).returncode != 0:
        raise SystemExit(f"`{' '.join(command)}` failed. meshvisor is built from C; on Debian, "
                         "`tools/packages build` in its source tree installs what that needs.")


def _not_sources(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name, "pyvenv.cfg").exists()
            or folder == "." and re.fullmatch(r"\.git|build|build-(?!aux).*", name)]


def _configure(scratch: Path) -> Path:
    """In a copy, so that the source tree stays as it is."""
    source = scratch / "source"
    shutil.copytree(".", source, symlinks=True, ignore=_not_sources)
    _run(source, "chmod", "-R", "u+w", ".")
    if not (source / "configure").exists():
        _run(source, "autoreconf", "--install")
    (build := scratch / "build").mkdir()
    _run(build, "../source/configure", "--quiet", "--with-python", "--without-nats",
         "--without-systemd", "--disable-static", "--disable-dependency-tracking")
    return build


def _libraries_of(binaries: list[Path]) -> dict[str, Path]:
    found = re.findall(r"^\t(\S+) => (/\S+)", _output("ldd", *binaries), re.MULTILINE)
    return {name: Path(path) for name, path in found if not OF_GLIBC.match(name)}


def _licences_of(libraries: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """As far as the system's packages tell."""
    for name in libraries if shutil.which("dpkg-query") else ():
        package = _output("dpkg-query", "--search", f"*/{name}").partition(":")[0]
        if (path := Path("/usr/share/doc", package, "copyright")).is_file():
            yield name, path


def _metadata() -> bytes:
    fields = [("Metadata-Version", "2.1"), ("Name", PROJECT["name"]),
              ("Version", PROJECT["version"]), ("Summary", PROJECT["description"]),
              ("License", PROJECT["license"]["text"]),
              ("Requires-Python", PROJECT["requires-python"]),
              *(("Classifier", each) for each in PROJECT["classifiers"]),
              *(("Requires-Dist", each) for each in PROJECT["dependencies"]),
              ("Description-Content-Type", "text/markdown")]
    head = "".join(f"{name}: {value}\n" for name, value in fields)
    return f"{head}\n".encode() + Path(PROJECT["readme"]).read_bytes()


def _information() -> dict[str, bytes]:
    scripts = "".join(f"{name} = {target}\n" for name, target in PROJECT["scripts"].items())
    wheel = f"Wheel-Version: 1.0\nGenerator: {STEM}\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    return {"METADATA": _metadata(), "WHEEL": wheel.encode(),
            "LICENSE": Path("LICENSE").read_bytes(),
            "entry_points.txt": f"[console_scripts]\n{scripts}".encode()}


def _contents(build: Path) -> dict[str, bytes]:
    files = {path.name: path for path in (build / "python/meshvisor").iterdir()}
    files["meshadm"] = build / "meshadm"
    libraries = _libraries_of([files[name].resolve() for name in BINARIES])
    files |= {f"_libs/{name}": path for name, path in libraries.items()}
    files |= {f"_libs/{name}.copyright": path for name, path in _licences_of(libraries)}
    return ({f"meshvisor/{name}": path.read_bytes() for name, path in sorted(files.items())}
            | {f"{STEM}.dist-info/{name}": data for name, data in _information().items()})


def _record(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def prepare_metadata_for_build_wheel(metadata_directory: str,
                                     config_settings: object = None) -> str:
    (folder := Path(metadata_directory, f"{STEM}.dist-info")).mkdir()
    for name, data in _information().items():
        (folder / name).write_bytes(data)
    return folder.name


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: str | None = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        build = _configure(Path(scratch))
        _run(build, "make", "--silent", f"-j{len(os.sched_getaffinity(0))}", "wheel-parts")
        contents = _contents(build)
    record = f"{STEM}.dist-info/RECORD"
    lines = [*map(_record, contents, contents.values()), f"{record},,\n"]
    contents[record] = "".join(lines).encode()
    with zipfile.ZipFile(Path(wheel_directory, name := f"{STEM}-{TAG}.whl"), "w") as wheel:
        for path, data in contents.items():
            entry = zipfile.ZipInfo(path)
            mode = 0o100755 if os.path.basename(path) in BINARIES else 0o100644
            entry.external_attr = mode << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """The tarball of `make dist`, with the one file more that pip wants."""
    entry = tarfile.TarInfo(f"{STEM}/PKG-INFO")
    entry.size = len(_metadata())
    with tempfile.TemporaryDirectory() as scratch:
        build = _configure(Path(scratch))
        _run(build, "make", "--silent", "distdir")
        with tarfile.open(Path(sdist_directory, name := f"{STEM}.tar.gz"), "w:gz") as tarball:
            tarball.add(build / STEM, STEM)
            tarball.addfile(entry, io.BytesIO(_metadata()))
    return name
