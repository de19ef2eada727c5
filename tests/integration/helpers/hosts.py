"""Python programs that use the package, each in a process of its own."""

import os
import sys
import textwrap

import pytest

from polling import wait_until
from supervisor import built

PACKAGES = built("python")
PRELUDE = "import os, sys, time\nimport meshvisor\n"

unsanitized = pytest.mark.skipif(bool(os.environ.get("SANITIZERS")),
                                 reason="Python cannot load a sanitized build by itself")


class Hosts:
    """They run in a supervisor's folder, which at the end finds any process that they left."""

    def __init__(self, site):
        self.site, self.folder, self.temporary = site, site.folder, site.folder / "tmp"
        self.temporary.mkdir()
        self.env = site.env | {"TEST_SUPERVISOR": str(site.folder), "PYTHONPATH": str(PACKAGES),
                               "TMPDIR": str(self.temporary), "PYTHONDONTWRITEBYTECODE": "1"}

    def begin(self, script, *args, wrapper=(), env=(), **popen):
        (self.folder / "host.py").write_text(PRELUDE + textwrap.dedent(script))
        return self.site.spawn([*wrapper, sys.executable, "-u", "host.py", *args], bufsize=0,
                               env=self.env | dict(env), **popen)

    def run(self, script, *args, code=0, **options):
        done = self.site.finish(self.begin(script, *args, **options), code)
        done.stdout = done.stdout.decode()
        return done

    def await_nothing_left(self):
        wait_until(lambda: not self.site.processes() and not list(self.temporary.iterdir()),
                   "their processes and files to go")
