"""The master discards what a plugin says when it succeeds, so the operator must find a warning elsewhere."""

import sys

from htools.formats.iallocator.reply import as_ascii


def warn(warning: str) -> None:
    import syslog

    line = f"Warning: {as_ascii(warning)}"
    print(line, file=sys.stderr)
    syslog.openlog("hail")
    syslog.syslog(syslog.LOG_WARNING, line.replace("\0", ""))
