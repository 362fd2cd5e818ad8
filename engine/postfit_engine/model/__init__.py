"""From a design and a spec to a fully specified model: likelihood, priors and the classical fit."""
