"""The Jupyter widgets. They show a session's results and compute nothing."""
