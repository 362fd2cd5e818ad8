"""A typed client for a Postfit service. `postfit` exports its public names."""
