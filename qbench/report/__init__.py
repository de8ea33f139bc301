"""The offline HTML report, and tables as CSV or JSON."""

from qbench.report.page import write_report
from qbench.report.tables import write_table

__all__ = ["write_report", "write_table"]
