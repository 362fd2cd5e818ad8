"""One module for each table of the benchmark."""
