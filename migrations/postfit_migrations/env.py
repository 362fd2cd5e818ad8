"""Alembic runs this file, with the connection that `upgrade` gave it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
