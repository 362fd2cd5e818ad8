"""Statistics only: a spec and a table go in, a posterior and its analyses come out."""
