"""From a formula and a table to matrices, by way of a stored recipe that new data follows too."""
