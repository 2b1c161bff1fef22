"""The `esper-sim` command."""

import signal
import sys

from _esper_sim import native


def main() -> None:
    # The engine answers Ctrl-C, and Python would raise it again afterwards.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(native.command(["esper-sim", *sys.argv[1:]], [sys.executable, sys.argv[0]]))
