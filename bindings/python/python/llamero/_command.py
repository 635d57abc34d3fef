"""The `llamero` command that the wheel installs."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # The command handles Ctrl-C itself, and Python must not raise it afterwards.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    script = sys.argv[0]
    # A launcher on Windows leaves its extension out.
    if os.name == "nt" and not script.lower().endswith(".exe"):
        script += ".exe"
    return _native.run_command(script, sys.argv)
