"""Serves the desk. From the examples folder: python -m support_desk MODEL [DATABASE_URL]"""

import sys

import uvicorn

from support_desk.app import create_app
from support_desk.shop import Shop

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)
model, database = (*sys.argv[1:], "sqlite:///desk.db")[:2]
shop = Shop(database)
if shop.order(1) is None:
    shop.add_order(1, "customer-1", "Desk lamp", 3000)
    shop.add_order(2, "customer-1", "Office chair", 24000)
    shop.add_order(3, "customer-2", "Monitor", 19000)
    for name in "customer-1", "customer-2", "manager-1":
        print(f"The token of {name} is {shop.add_user(name)}", flush=True)
uvicorn.run(create_app(database, model), port=8000)
