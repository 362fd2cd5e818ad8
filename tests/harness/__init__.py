"""Real deployments of Postfit on loopback, for tests to call and to break."""
