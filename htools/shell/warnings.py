"""The master discards what a plugin says when it succeeds, so the operator must find a warning elsewhere."""

import sys

from htools.ganeti.iallocator.reply import as_ascii
from htools.model.names import printable


def warn(warning: str) -> None:
    import syslog  # for start-up: most requests have no warning

    line = f"Warning: {as_ascii(printable(warning))}"
    print(line, file=sys.stderr)
    syslog.openlog("hail")
    syslog.syslog(syslog.LOG_WARNING, line)
