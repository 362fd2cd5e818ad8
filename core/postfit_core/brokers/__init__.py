"""The queue between the API and the workers: Redis, or pipes inside `postfit serve`."""
