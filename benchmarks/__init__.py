"""Speed, as a ratio to a peer measured in the same run. Run nothing else beside these."""
