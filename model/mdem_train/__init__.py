"""The MDEM network, and the tools that train, export and evaluate it."""
