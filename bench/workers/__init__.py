"""Functions that need third-party packages. `Environment.call` runs each in its own process."""
