"""Run by Alembic, on the connection that `Database` hands it."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="ferrule_version")
context.run_migrations()
