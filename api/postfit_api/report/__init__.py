"""Self-contained HTML pages for a fit and for a comparison.

The API loads only routes.py and renderer.py. The pages are drawn by process.py, in a process of its own.
"""
