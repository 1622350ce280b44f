"""Chats and their entries."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, String, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "ferrule_chats",
        Column("id", String(200), primary_key=True),
        Column("owner", Text),
        Column("title", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("updated", Double, nullable=False),
        Column("length", BigInteger, nullable=False),
    )
    op.create_index("ferrule_chats_by_owner", "ferrule_chats", ["owner", "updated"])
    op.create_table(
        "ferrule_entries",
        Column("chat", String(200), primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("run", String(200), nullable=False),
        Column("lane", Text, nullable=False),
        Column("kind", String(20), nullable=False),
        Column("time", Double, nullable=False),
        Column("data", Text, nullable=False),
    )
    op.create_index("ferrule_entries_by_run", "ferrule_entries", ["run"])
    op.create_index("ferrule_entries_by_kind", "ferrule_entries", ["kind", "time"])
