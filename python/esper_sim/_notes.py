"""Where the engine's notes go."""

import logging
from collections.abc import Callable

LOGGER = logging.getLogger("esper_sim")


def listener(*, verbose: bool = False, reword: Callable[[str], str] = str) -> Callable[[str, bool], None]:
    """Logs each note. If `verbose`, those that are no warning are printed instead."""

    def hear(text: str, is_warning: bool) -> None:
        if verbose and not is_warning:
            print(reword(text), flush=True)
        else:
            LOGGER.log(logging.WARNING if is_warning else logging.INFO, reword(text))

    return hear
