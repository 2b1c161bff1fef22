"""`python -m esper_sim` is the `esper-sim` command."""

from _esper_sim.command import main

main()
