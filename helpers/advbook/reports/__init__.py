"""An audit's findings, for people to read."""

from advbook.reports.html import save, sections

__all__ = ["save", "sections"]
