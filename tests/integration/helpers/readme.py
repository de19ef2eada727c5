"""The code blocks of README.md and docs/guide.md, and a shell to type them into.

A command must succeed. If it ends in `# prints TEXT`, one line of its output must be that text, in
which `...` stands for anything. A block of C is saved as the file that its first line names.
"""

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path

from polling import PATIENCE_SECONDS
from processes import SANITIZER_REPORT, PipeReader

SOURCE = Path(__file__).resolve().parents[3]
TEXT = (SOURCE / "README.md").read_text() + (SOURCE / "docs/guide.md").read_text()
# tests/system follows these sections, and test_readme.py follows all the others.
PACKAGES, PYTHON = "Install it as a service", "A Python function"
PYTHON_EXAMPLES = re.findall(r"^```python\n(.*?)^```$", TEXT, re.M | re.S)
END = "end of the command, status "


def commands_of(section):
    commands = []
    for language, block in re.findall(r"^ *```(.*)\n((?s:.*?))^ *```$", section, re.M):
        if language == "c":
            commands.append(f"cat >{block.split()[1]} <<'END'\n{block}END")
        elif language != "python":
            assert language == "sh", f"nothing runs this block of the README:\n{block}"
            commands += re.findall(r"^\S(?:.*[\\|]\n)*.*", block, re.M)
    return commands


def sections(text):
    """{heading: commands}, for the sections that have any."""
    prose = re.sub(r"^```.*?^```$", "", text, flags=re.M | re.S)
    assert not re.search(r"^\n {4}|^~~~", prose, re.M), "code goes between ``` lines"
    parts = re.split(r"^## ", text, flags=re.M)
    return {part.partition("\n")[0]: commands for part in parts if (commands := commands_of(part))}


SECTIONS = sections(TEXT)


def require_what_it_shows(command, output):
    if shown := command.partition("# prints ")[2]:
        pattern = ".*".join(map(re.escape, shown.split("...")))
        assert any(re.fullmatch(pattern, line.strip()) for line in output), (command, output)


class Shell(contextlib.AbstractContextManager):
    """One bash, which keeps its variables and jobs. Leaving the `with` block ends those jobs."""

    def __init__(self, wrapper=(), **popen):
        self._stderr = tempfile.NamedTemporaryFile()
        self._process = subprocess.Popen([*wrapper, "bash", "-o", "pipefail"], bufsize=0,
                                         stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                         stderr=self._stderr, **popen)
        self._stdout = PipeReader(self._process.stdout)
        # Even if the tests are killed, since that too closes its input.
        self.run("trap 'for job in $(jobs -p); do kill $job; done; wait' EXIT")

    def __exit__(self, *exception):
        with self._stderr, self._process:
            try:
                self._process.stdin.close()
                self._process.wait(PATIENCE_SECONDS)
            finally:
                self._process.kill()
                print(self.stderr)  # shown after a failure
            assert not SANITIZER_REPORT.search(self.stderr.encode())

    @property
    def stderr(self):
        return Path(self._stderr.name).read_text(errors="replace")

    def run(self, command):
        """Returns the lines of its output."""
        self._process.stdin.write(f"{{ {command}\n}} </dev/null; echo \"\n{END}$?\"\n".encode())
        output = []
        while not (line := self._stdout.line()).startswith(END):
            output.append(line)
        output = "\n".join(output).splitlines()
        assert line == f"{END}0", (command, line, output)
        require_what_it_shows(command, output)
        return output
