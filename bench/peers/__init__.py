"""Command-line wrappers for the peers that are libraries, with minimal imports."""
