"""The `advbook` command."""
