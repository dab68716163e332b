"""The book's own experiments: which defences, budgets and images go into each stored table."""
