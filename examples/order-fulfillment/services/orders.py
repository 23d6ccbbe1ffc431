"""Orders: confirms an order that can be delivered, and cancels it."""

from participant import Participant, RefusedError

service = Participant(
    "orders", "CREATE TABLE IF NOT EXISTS orders (command TEXT PRIMARY KEY, id TEXT NOT NULL, charge TEXT NOT NULL);"
)
db = service.db
COUNTRIES = ("DE", "FR", "NL")


@service.command("/confirmations", "ConfirmOrder", "OrderConfirmed", "OrderRefused")
def confirm(command, order):
    if order["country"] not in COUNTRIES:
        raise RefusedError("NO_DELIVERY", f"nothing is delivered to {order['country']}")
    db.execute("INSERT INTO orders VALUES (?, ?, ?)", [command, order["order_id"], order["charge"]])
    return {}


@service.undo("/cancellations", "CancelOrder", "OrderCancelled")
def cancel(command):
    db.execute("DELETE FROM orders WHERE command = ?", [command])


service.show(confirmed="SELECT id, charge FROM orders")
service.run()
