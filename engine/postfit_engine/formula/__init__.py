"""R's formula language: parsed to a tree and interpreted, never evaluated as Python."""
