"""A sweep's report: one self-contained HTML file, and its figures."""

from fgsweep.report.page import render_report, write_report

__all__ = ["render_report", "write_report"]
