"""The worker: claim a job, call the engine, store the result.

supervisor           loads the engine, forks the rest, and runs the `sweeper`
├── keeper           renews the leases of running jobs, and stops those that must stop
└── lane (two)       a Celery worker
    └── pool process makes one `attempt` at a time, calling the engine through `computations`
"""
