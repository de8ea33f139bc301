"""The command line. It exits with 1 on a missed budget, and with 2 on bad input."""

import sys
import warnings

from qbench.cli.commands import app
from qbench.support.errors import BudgetMissed, QbenchError


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="qbench")
    except QbenchError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, BudgetMissed) else 2)
