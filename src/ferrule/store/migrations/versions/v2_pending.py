"""An index of pending calls, filled from the chats that are paused."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, String, Text

from ferrule.store.pending import index_paused_chats

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "ferrule_pending",
        Column("chat", String(200), primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("approver", Text),
        Column("asked", Double, nullable=False),
        Column("expires", Double),
        Column("data", Text, nullable=False),
    )
    op.create_index("ferrule_pending_by_approver", "ferrule_pending", ["approver", "asked"])
    index_paused_chats(op.get_bind())
