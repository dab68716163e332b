"""An audit's findings, for people to read."""

from advbook.reports.destination import Destination
from advbook.reports.html import save, sections
from advbook.reports.table import save_csv
from advbook.reports.wording import summary

__all__ = ["Destination", "save", "save_csv", "sections", "summary"]
