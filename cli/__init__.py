"""The `offbook` command."""
