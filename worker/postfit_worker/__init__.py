"""The worker: claim a job, call the engine, store the result.

`supervisor` forks one Celery worker for each `lane`, whose pool processes each make one `attempt`
at a time. `computations` is the only module that calls the engine.
"""
