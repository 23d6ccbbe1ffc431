"""Payments: charges an account, says whether it has, and refunds."""

from aiohttp import web
from participant import Participant, RefusedError

service = Participant(
    "payments",
    """
    CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, balance INTEGER NOT NULL CHECK (balance >= 0));
    CREATE TABLE IF NOT EXISTS charges (
        command TEXT PRIMARY KEY, account TEXT NOT NULL, amount INTEGER NOT NULL CHECK (amount > 0));
    INSERT OR IGNORE INTO accounts VALUES ('full', 1000), ('empty', 0);
    """,
)
db = service.db


@service.command("/charges", "TakePayment", "PaymentTaken", "PaymentDeclined")
def charge(command, order):
    account, amount = order["account"], order["amount"]
    debit = "UPDATE accounts SET balance = balance - ? WHERE name = ? AND balance >= ?"
    if not db.execute(debit, [amount, account, amount]).rowcount:
        raise RefusedError("INSUFFICIENT_FUNDS", f"account {account} cannot pay {amount}")
    db.execute("INSERT INTO charges VALUES (?, ?, ?)", [command, account, amount])
    return {"charge": command}


@service.undo("/refunds", "RefundPayment", "PaymentRefunded")
def refund(command):
    taken = db.execute("SELECT amount, account FROM charges WHERE command = ?", [command]).fetchall()
    db.executemany("UPDATE accounts SET balance = balance + ? WHERE name = ?", taken)
    db.execute("DELETE FROM charges WHERE command = ?", [command])


async def find(request):
    """For `verify`: the same data as in PaymentTaken, or 404."""
    command = request.headers["Saga-Forward-Command-Id"]
    if not db.execute("SELECT 1 FROM charges WHERE command = ?", [command]).fetchone():
        raise web.HTTPNotFound(text="no such charge")
    return web.json_response({"charge": command})


service.app.router.add_post("/charges/find", find)
service.show(balance="SELECT * FROM accounts", charged="SELECT account, sum(amount) FROM charges GROUP BY account")
service.run()
