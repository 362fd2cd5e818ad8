"""Postfit's speed, measured beside other tools. docs/performance.md has the method."""
