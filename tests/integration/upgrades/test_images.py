"""What of a target's folder goes into an image."""

import os
from pathlib import Path

import pytest

from supervisor import TARGET


def test_links_are_followed_and_what_has_no_bytes_is_passed_over(supervisor):
    program = supervisor.add()
    target = program.executable.parent
    (program.folder / "shared").mkdir()
    (program.folder / "shared" / "table").write_text("linked")
    (program.folder / "shared" / "table~").touch()
    (target / "__pycache__").mkdir()
    (target / "__pycache__" / "cached").touch()
    for name, goal in {"one": "../shared", "two": "../shared", "gone": "none", "me": "me"}.items():
        (target / name).symlink_to(goal)
    os.mkfifo(target / "fifo")
    image = Path(os.readlink(f"/proc/{program.start().pid}/exe")).parent
    assert {str(path.relative_to(image)) for path in image.rglob("*")} == {
        "test", "one", "one/table", "two", "two/table"}
    assert (image / "two" / "table").read_text() == "linked" and not (image / "two").is_symlink()


def test_a_link_to_a_folder_above_it_is_refused(supervisor):
    program = supervisor.add()
    (program.executable.parent / "inner").mkdir()
    (program.executable.parent / "inner" / "up").symlink_to("..")
    for command in ("check", program.folder), ("load", "test"):
        assert (f"{TARGET}/inner/up is a link to a folder that contains it"
                in supervisor.adm(*command, code=1).stderr)


@pytest.mark.parametrize("depth, code", [(16, 0), (17, 1)])
def test_an_image_is_16_folders_deep_at_most(supervisor, depth, code):
    program = supervisor.add()
    program.executable.parent.joinpath(*["d"] * depth).mkdir(parents=True)
    for command in ("check", program.folder), ("load", "test"):
        said = supervisor.adm(*command, code=code).stderr
        assert ("deeper than the limit of 16" in said) == bool(code)
