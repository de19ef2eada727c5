"""Where nats-server is, if anywhere."""

import os
import shutil
from pathlib import Path

# Where tools/packages puts it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "meshvisor"
SERVER = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin:{CACHE}")
