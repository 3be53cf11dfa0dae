"""Runs Stratalog and its peers side by side. docs/benchmarks.md gives the method."""
