"""Response distributions. Nothing outside this package asks which family it has."""
