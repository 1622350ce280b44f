"""The real application, with a scripted model in place of its own. Set DESK_DATABASE to try an empty PostgreSQL one."""

import os
from contextlib import closing, contextmanager

import pytest
from fastapi.testclient import TestClient

from ferrule import Store
from ferrule.testing import ScriptedModel, override
from support_desk.app import create_app
from support_desk.shop import Shop, metadata

TO_BILLING, TO_TRIAGE = {"name": "transfer_to_billing"}, {"name": "transfer_to_triage"}
CARD = "4111 1111 1111 1111"


def refund(order_id, cents):
    return {"name": "refund", "arguments": {"order_id": order_id, "cents": cents}}


class Desk:
    def __init__(self, database, shop):
        self.database, self.shop = database, shop
        self.tokens = {name: shop.add_user(name) for name in ("customer-1", "customer-2", "manager-1")}

    @contextmanager
    def started(self, *script):
        """Each start makes a new application on the same database, as a restart does."""
        app, self.model = create_app(self.database, "ollama:unused"), ScriptedModel(script)
        with TestClient(app) as self.client, override(app.state.triage, model=self.model):
            yield

    def send(self, user, path, body=None):
        headers = {"authorization": f"Bearer {self.tokens.get(user, 'wrong')}"}
        return self.client.request("GET" if body is None else "POST", path, json=body, headers=headers)

    def begin(self, user="customer-1"):
        return f"/chats/{self.send(user, '/chats', {}).json()['id']}"

    def ask(self, chat, text):
        return self.send("customer-1", f"{chat}/messages", {"text": text}).json()


@pytest.fixture
def desk(tmp_path):
    database = os.environ.get("DESK_DATABASE", f"sqlite:///{tmp_path}/desk.db")
    with closing(Shop(database)) as shop:
        shop.add_order(1, "customer-1", "Office chair", 24000)
        shop.add_order(2, "customer-2", "Monitor", 19000)
        yield Desk(database, shop)
        metadata.drop_all(shop.engine)


def test_a_customer_cannot_see_or_refund_anothers_order_or_chat(desk):
    look = {"name": "look_up_order", "arguments": {"order_id": 2}}
    with desk.started(TO_BILLING, [look, refund(2, 100)], "I cannot find that order."):
        desk.ask(chat := desk.begin(), "Refund order 2.")
        assert desk.send("customer-2", f"{chat}/messages").status_code == 404
        assert desk.send("customer-2", f"{chat}/messages", {"text": "Hi"}).status_code == 404
        assert desk.send("stranger", f"{chat}/messages").status_code == 401
    results = [message.content for message in desk.model.requests[-1][-2:]]
    assert results == ["Nothing ran: this customer has no such order."] * 2
    assert desk.shop.order(2)["refunded"] == 0


def test_a_large_refund_waits_for_a_manager_across_a_restart_while_the_chat_goes_on(desk):
    with desk.started(TO_BILLING, refund(1, 24000), "A manager is looking at it."):
        chat = desk.begin()
        assert desk.ask(chat, "Refund my chair.")["waiting"] == ["refund"]
        assert desk.ask(chat, "Any news?") == {
            "status": "done",
            "agent": "billing",
            "text": "A manager is looking at it.",
            "waiting": ["refund"],
        }
    with desk.started("Your money is on its way."):
        assert desk.send("customer-1", "/approvals").json() == []
        (waiting,) = desk.send("manager-1", "/approvals").json()
        decision = f"{chat}/approvals/{waiting['id']}", {"approve": True, "by": "manager-1"}
        assert (desk.send("customer-1", *decision).status_code, desk.shop.order(1)["refunded"]) == (403, 0)
        assert desk.send("manager-1", *decision).json() == [{"name": "refund", "outcome": "Refunded 24000 cents."}]
        assert desk.send("manager-1", *decision).status_code == 404
        last = desk.send("customer-1", f"{chat}/messages").json()[-1]
    assert (last, desk.shop.order(1)["refunded"]) == ({"from": "billing", "text": "Your money is on its way."}, 24000)


def test_a_large_refund_cannot_be_taken_in_small_parts(desk):
    with desk.started(TO_BILLING, [refund(1, 4000), refund(1, 3999)]):
        assert desk.ask(desk.begin(), "Refund it in parts.")["waiting"] == ["refund"]
    assert desk.shop.order(1)["refunded"] == 4000


def test_a_card_number_reaches_neither_the_provider_nor_the_database(desk):
    with desk.started(TO_BILLING, "Noted.", "Noted again."):
        chat = desk.begin()
        for text in f"Charge {CARD}.", f"I said {CARD.replace(' ', '')}":
            desk.ask(chat, text)
    with Store(desk.database) as store:
        seen = store.export_chat(chat.removeprefix("/chats/")) + repr(desk.model.requests)
    assert ("Charge [card number]." in seen, CARD in seen, CARD.replace(" ", "") in seen) == (True, False, False)


def test_triage_hands_to_billing_and_back(desk):
    with desk.started(TO_BILLING, refund(1, 500), "Refunded.", TO_TRIAGE, "Anything else?"):
        chat = desk.begin()
        assert [desk.ask(chat, text)["agent"] for text in ("It is scratched.", "Thanks.")] == ["billing", "triage"]
        speakers = [message["from"] for message in desk.send("customer-1", f"{chat}/messages").json()]
    assert (speakers, desk.shop.order(1)["refunded"]) == (["customer-1", "billing", "customer-1", "triage"], 500)
