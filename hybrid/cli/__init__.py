"""The `hybrid` command line: the command table, argument parsing and config files."""
