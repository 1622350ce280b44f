"""The shop's own data: users and orders, in SQLite or PostgreSQL."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import Column, Integer, MetaData, Table, Text, create_engine, select

metadata = MetaData()
users = Table("users", metadata, Column("name", Text, primary_key=True), Column("token_digest", Text, unique=True))
orders = Table(
    "orders",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("customer", Text, nullable=False),
    Column("item", Text, nullable=False),
    Column("cents", Integer, nullable=False),
    Column("refunded", Integer, nullable=False, default=0),
)


class Shop:
    def __init__(self, url: str):
        self.engine = create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
        metadata.create_all(self.engine)

    def close(self) -> None:
        self.engine.dispose()

    def add_user(self, name: str) -> str:
        """Returns the user's token. Only its digest is stored."""
        token = secrets.token_urlsafe()
        with self.engine.begin() as database:
            database.execute(users.insert().values(name=name, token_digest=_digest(token)))
        return token

    def user_with(self, token: str) -> str | None:
        with self.engine.connect() as database:
            return database.scalar(select(users.c.name).where(users.c.token_digest == _digest(token)))

    def add_order(self, id: int, customer: str, item: str, cents: int) -> None:
        with self.engine.begin() as database:
            database.execute(orders.insert().values(id=id, customer=customer, item=item, cents=cents))

    def order(self, id: int) -> dict | None:
        with self.engine.connect() as database:
            row = database.execute(select(orders).where(orders.c.id == id)).mappings().first()
        return dict(row) if row else None

    def refund(self, id: int, cents: int) -> bool:
        """False if that would give back more than was paid."""
        fits = orders.c.refunded + cents <= orders.c.cents
        change = orders.update().where(orders.c.id == id, fits).values(refunded=orders.c.refunded + cents)
        with self.engine.begin() as database:
            return database.execute(change).rowcount == 1


@dataclass(frozen=True)
class Session:
    """What tools and rules know of a run: the shop, and whose chat it is."""

    shop: Shop
    customer: str


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
