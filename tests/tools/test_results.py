import io
import itertools
import json
import sqlite3
import subprocess
import sys
import threading
from collections import ChainMap, UserString, deque, namedtuple
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any

import httpx2
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field, RootModel, SecretStr, computed_field
from sqlalchemy import orm

from ferrule import Context, Image, Result, Run, tool

PNG = b"\x89PNG\r\n\x1a\n"
BIG = 2**53 + 1
Point = namedtuple("Point", "x y")


def giving(value, **options):
    return tool(lambda: value, name="give", **options)


def table(columns, *rows):
    return {"columns": columns, "rows": list(rows)}


@pytest.fixture
def seen(server, call):
    """What the model reads of a value, which must be strict JSON."""

    def seen(value):
        record = call(value if getattr(value, "__name__", "") == "query" else giving(value))
        assert record.success, record.error
        seen.stored = Run.from_json(call.run.to_json()).calls[0].result
        return json.loads(server.requests[1].results[0], parse_constant=pytest.fail)

    return seen


class Money:
    def __str__(self):
        return "12 kr"


class Opaque:
    pass


class Shelf:
    def __iter__(self):
        return iter("ab")


class Record:
    def keys(self):
        return ["id"]

    def items(self):
        return [("id", 1)]


class Grid:
    shape = (1000, 1000)

    def __repr__(self):
        return "Grid([1, ..., 9])"


class LabelledGrid(Grid):
    def to_dict(self):
        return {"data": [1, 5, 9]}


class Report(BaseModel):
    body: Any = Field(serialization_alias="Body")
    key: SecretStr = SecretStr("hunter2")
    draft: Any = Field(Point(0, 0), exclude=True)

    @computed_field
    def pages(self) -> int:
        return 2


@dataclass
class Box:
    content: Any


def report(body):
    return {"Body": body, "key": "**********", "pages": 2}


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ([float("nan"), float("inf"), -float("inf")], ["NaN", "Infinity", "-Infinity"]),
        (Decimal("12345678901234567.89"), "12345678901234567.89"),
        ([10**5000], ["1" + "0" * 5000]),
        ({"at": [Point(1, 2)]}, {"at": [{"x": 1, "y": 2}]}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ({(1, "a"): 1, None: 2, 1.5: 3}, {"1,a": 1, "null": 2, "1.5": 3}),
        ([ChainMap({"a": 1}), MappingProxyType({"b": 2}), Record()], [{"a": 1}, {"b": 2}, {"id": 1}]),
        ([{"a": 1}.keys(), {"a": 1}.values(), {"a": 1}.items()], [["a"], [1], [["a", 1]]]),
        ([set("dcba"), deque([1]), range(2), Shelf()], [list("abcd"), [1], [0, 1], ["a", "b"]]),
        ([Money(), UserString("ab"), SimpleNamespace(a=1)], ["12 kr", "ab", {"a": 1}]),
        (LabelledGrid(), {"data": [1, 5, 9]}),
        (["ø".encode(), bytearray(b"\xff\x00"), io.StringIO("a\nb")], ["ø", {"base64": "/wA="}, "a\nb"]),
        (Report(body=b"\xff"), report({"base64": "/w=="})),
        (Report(body=[Box(Point(1, 2))]), report([{"content": {"x": 1, "y": 2}}])),
        (Report(body=Money()), report("12 kr")),
        (RootModel[list[Point]]([Point(1, 2)]), [{"x": 1, "y": 2}]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_arrives_with_all_its_parts(seen, value, data):
    assert seen(value) == data


def test_a_value_within_itself_keeps_its_other_parts(seen):
    shared = [1]
    node = {"numbers": list(range(50)), "twice": [shared, shared]}
    node["self"] = Box(node)
    assert seen(node) == {"numbers": list(range(50)), "twice": [[1], [1]], "self": {"content": "[circular reference]"}}


def test_a_number_that_a_float_would_round_comes_back_as_it_was_written(server, call):
    def echo(data: dict) -> list:
        return [data, Report(body=data)]

    call(echo, '{"data": {"sum": 12345678901234567.89}}')
    assert server.requests[1].results[0].count('{"sum": 12345678901234567.89}') == 2


def test_a_model_with_extra_members_may_hold_a_picture(seen):
    class Open(BaseModel, extra="allow"):
        pass

    assert seen(Open(photo=Image(PNG), size=1)) == {"photo": "[image 1]", "size": 1}


def test_an_attrs_class_keeps_its_hidden_fields_hidden(seen):
    attrs = pytest.importorskip("attrs")
    user = attrs.make_class("User", {"name": attrs.field(), "pin": attrs.field(repr=False)})
    assert seen(user("Ann", 1234)) == {"name": "Ann"}


def test_what_can_be_read_once_is_both_shown_and_kept(seen, call, tmp_path):
    class Lazy(BaseModel):
        numbers: Iterable[int]

    (tmp_path / "a").write_text("one\ntwo")
    with open(tmp_path / "a") as file:
        value = [map(str, [1]), Box(n for n in [2]), Lazy(numbers=[3]), file]
        data = [["1"], {"content": [2]}, {"numbers": [3]}, "one\ntwo"]
        assert seen(Result(value, display=iter([4]))) == data == seen.stored
    assert call.run.calls[0].display == [4]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (Opaque(), "Opaque is the cause: it is not text"),
        ({"a": [Box(threading.Lock())]}, "_thread.lock"),
        (Report(body=Opaque()), "Opaque"),
        (Grid(), "Grid"),
        (httpx2.Response(200, text="body"), "httpx2.Response"),
        (threading.Thread(), "threading.Thread"),
        (itertools.count(), "itertools.count is the cause: it has more than 100,000 items"),
        (map(int, ["x"]), "map is the cause: reading it raised ValueError"),
        (b"\xff" * 40_000, "bytes is the cause: its 40,000 bytes"),
        (nested(5000), "nested too deeply"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_shown_is_an_error_that_names_it_and_the_tool_runs_once(call, value, cause):
    runs = []
    record = call(tool(lambda: runs.append(1) or value, name="give", retries=2, on_error=lambda _: "Try again."))
    assert record.error.startswith("The tool ran, but")
    assert (cause in record.error, record.success, runs) == (True, False, [1])


def test_what_no_model_needs_may_be_any_object(call):
    class Broken:
        def __repr__(self):
            raise RuntimeError

    handle = Opaque()

    def outer(context: Context) -> bool:
        return context.call("give") is handle

    assert call(outer, {}, giving(handle)).result is True
    call(giving(handle, final=True))
    assert call.run.output is handle
    assert call(giving(Result("ok", display=[Broken(), nested(5000)]))).success
    assert Run.from_json(call.run.to_json()).calls[0].display[0] == "<Broken>"


def database(row_factory=None):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = row_factory
    return connection


def test_a_cursor_is_read_on_the_thread_that_made_it(seen):
    def query():
        return {"found": database().execute(f"SELECT {BIG} AS id, 2 AS id, x'ff' AS blob")}

    assert seen(query) == {"found": table(["id", "id", "blob"], [BIG, 2, {"base64": "/w=="}])} == seen.stored

    async def query():
        return database().execute("SELECT 1 AS id WHERE 0")

    assert seen(query) == table(["id"]) == seen.stored


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (lambda: database(sqlite3.Row).execute("SELECT 1 AS a, 2 AS b").fetchall(), [{"a": 1, "b": 2}]),
        (lambda: database(sqlite3.Row).execute("SELECT 1 AS a, 2 AS a").fetchone(), [["a", 1], ["a", 2]]),
        (lambda: database(sqlite3.Row).execute("SELECT 1 AS a"), table(["a"], [1])),
        (lambda: database(lambda _, row: {"a": row[0]}).execute("SELECT 1"), table(["a"], [1])),
        (lambda: database(lambda _, row: row[0]).execute("SELECT 'one' AS a"), table(["a"], ["one"])),
        (lambda: database().execute("CREATE TABLE t (a)").execute("INSERT INTO t VALUES (1)"), {"rowcount": 1}),
    ],
)
def test_sqlite(seen, read, data):
    def query():
        return read()

    assert seen(query) == data == seen.stored


class Base(orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    notes: orm.Mapped[str] = orm.mapped_column(default="long", deferred=True)
    orders: orm.Mapped[list["Order"]] = orm.relationship(back_populates="customer")


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    buyer: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("customers.id"))
    customer: orm.Mapped[Customer] = orm.relationship(back_populates="orders")


def shop():
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool, connect_args={"check_same_thread": False})
    Base.metadata.create_all(engine)
    session = orm.Session(engine)
    session.add(Customer(id=1, orders=[Order(id=7)]))
    session.commit()
    return session


ORDERS, ORDER = sa.select(Order.id, Order.buyer), {"id": 7, "buyer": 1}


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (lambda session: session.execute(ORDERS), table(["id", "buyer"], [7, 1])),
        (lambda session: session.execute(ORDERS).all(), [ORDER]),
        (lambda session: session.execute(ORDERS).mappings(), [ORDER]),
        (lambda session: session.execute(sa.text("SELECT 1 AS a, 2 AS a")).one(), [["a", 1], ["a", 2]]),
        (lambda session: session.execute(sa.text("SELECT 1 AS a, 2 AS a")).mappings().one(), [["a", 1], ["a", 2]]),
        (lambda session: session.execute(sa.delete(Order)), {"rowcount": 1}),
        (lambda session: session.scalars(sa.select(Order)), [ORDER]),
        (lambda session: session.query(Customer), [{"id": 1}]),
        (
            lambda _: Customer(id=2, orders=[Order(id=8)]),
            {"id": 2, "orders": [{"id": 8, "buyer": None, "customer": "[circular reference]"}]},
        ),
    ],
)
def test_sqlalchemy(seen, read, data):
    with shop() as session:
        assert seen(read(session)) == data == seen.stored


def test_an_orm_object_that_a_commit_expired_is_loaded_or_named(seen, call):
    with shop() as session:
        order = session.get(Order, 7)
        session.commit()
        assert seen(order) == ORDER
        session.commit()
    assert "Order is the cause: reading it raised DetachedInstanceError" in call(giving(order)).error


def test_numpy(seen):
    np = pytest.importorskip("numpy")
    moments = np.array(["2026-01-02T03:04:05.000000006", "NaT"], "datetime64[ns]")
    assert seen(np.arange(2000).reshape(2, -1)) == [list(range(1000)), list(range(1000, 2000))]
    assert seen({np.int64(1): [np.uint64(BIG), np.bool_(True), np.float32("nan")]}) == {"1": [BIG, True, "NaN"]}
    assert seen(moments) == ["2026-01-02T03:04:05.000000006", None]
    assert seen([np.array(np.datetime64("2026-01-02")), np.timedelta64(5, "ns")]) == ["2026-01-02", "5 nanoseconds"]
    assert seen(np.array([(1, 0.5)], [("id", "i8"), ("share", "f8")])) == [{"id": 1, "share": 0.5}]
    assert seen([np.ma.array([1, 2], mask=[0, 1]), np.longdouble(1.5), np.array(None)]) == [[1, None], "1.5", None]


def test_pandas(seen):
    pd = pytest.importorskip("pandas")
    long = pd.DataFrame({"id": range(BIG, BIG + 150), "half": 0.5})
    assert seen(long) == table(["id", "half"], *([BIG + n, 0.5] for n in range(150))) == seen.stored
    assert seen(long.iloc[[3]]) == table(["index", "id", "half"], [3, BIG + 3, 0.5])
    assert seen(long.iloc[:0]) == table(["id", "half"])
    blanks = {
        "n": pd.array([BIG, None], "Int64"),
        "x": [1.5, None],
        "at": pd.to_datetime(["2026-01-02T00:00:00.000000001", None]),
        "for": pd.to_timedelta(["1 day", None]),
    }
    assert seen(pd.DataFrame(blanks))["rows"] == [[BIG, 1.5, "2026-01-02T00:00:00.000000001", "P1D"], [None] * 4]
    rows = pd.MultiIndex.from_tuples([("no", 1), ("no", 1)], names=["land", None])
    columns = pd.MultiIndex.from_tuples([("cost", "sum")] * 2, names=["of", "how"])
    assert seen(pd.DataFrame([[1, 2], [3, 4]], rows, columns)) == {"column_levels": ["of", "how"]} | table(
        ["land", "level_1", ["cost", "sum"], ["cost", "sum"]], ["no", 1, 1, 2], ["no", 1, 3, 4]
    )
    assert seen(pd.Series([1, 2], ["a", "a"], name="n")) == table(["index", "n"], ["a", 1], ["a", 2])
    assert seen([pd.Series([1]), pd.Index(["a"]), pd.Categorical(["b", None])]) == [[1], ["a"], ["b", None]]
    assert seen(long.dtypes) == table(["index", "value"], ["id", "int64"], ["half", "float64"])
    assert seen(pd.Index([1], name="id")) == table(["id"], [1])
    times = [pd.Timestamp("2026-01-02", tz="UTC"), pd.Period("2026-01"), pd.Timedelta(1)]
    assert seen(times) == ["2026-01-02T00:00:00Z", "2026-01", "P0DT0H0M0.000000001S"]


def test_polars(seen):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"id": [BIG, None], "day": [date(2026, 1, 2), None], "cost": [Decimal("1.10"), None]})
    assert seen(frame) == seen(frame.lazy()) == table(frame.columns, [BIG, "2026-01-02", "1.10"], [None] * 3)
    assert seen(pl.Series("at", [1], pl.Datetime("ns"))) == table(["at"], ["1970-01-01 00:00:00.000000001"])
    assert seen(pl.Series(range(100))) == list(range(100))


def test_arrow(seen):
    pa = pytest.importorskip("pyarrow")
    arrow = pa.table([[BIG], [datetime(2026, 1, 2, tzinfo=UTC)]], names=["a", "a"])
    data = table(["a", "a"], [BIG, "2026-01-02T00:00:00Z"])
    assert seen([arrow, arrow.to_batches()[0], arrow.to_reader()]) == [data] * 3 == seen.stored
    assert seen([arrow[0], arrow[0][0], pa.array([None, 1])]) == [[BIG], BIG, [None, 1]]


def test_pictures_reach_the_model_as_pictures(seen, call):
    pillow, figures = pytest.importorskip("PIL.Image"), pytest.importorskip("matplotlib.figure")
    figure = figures.Figure((2, 1), 50)
    lines = figure.subplots().plot([1, 2])
    value = [pillow.new("CMYK", (3, 2)), figure, lines, PNG, Report(body=Image(PNG))]
    assert seen(value) == ["[image 1]", "[image 2]", ["[image 2]"], "[image 3]", report("[image 4]")]
    images = call.run.messages[2].images
    assert [pillow.open(io.BytesIO(image.data)).size for image in images[:2]] == [(3, 2), (100, 50)]
    assert images[2:] == (Image(PNG), Image(PNG))
    call(giving(figure))
    assert (call.run.messages[2].content, len(call.run.messages[2].images)) == ("[image 1]", 1)


def test_no_data_library_is_imported():
    program = """
import sys
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel
run = Agent(ScriptedModel([{"name": "give"}, "ok"]), [tool(lambda: [slice(1), {1}], name="give")]).run("Go")
print(run.calls[0].success, {"numpy", "pandas", "polars", "pyarrow", "PIL", "matplotlib"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True set()\n"
