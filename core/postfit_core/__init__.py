"""What the API and the worker share: settings, SQL, job transitions, stored formats and the queue."""
