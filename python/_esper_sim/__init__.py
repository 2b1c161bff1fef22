"""The engine and its command, apart from `esper_sim` so that the command starts without NumPy and Gymnasium."""
