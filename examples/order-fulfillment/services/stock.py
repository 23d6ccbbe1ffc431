"""Stock: reserves items, and releases them."""

from participant import Participant, RefusedError

service = Participant(
    "stock",
    """
    CREATE TABLE IF NOT EXISTS shelf (item TEXT PRIMARY KEY, free INTEGER NOT NULL CHECK (free >= 0));
    CREATE TABLE IF NOT EXISTS reservations (
        command TEXT PRIMARY KEY, item TEXT NOT NULL, count INTEGER NOT NULL CHECK (count > 0));
    INSERT OR IGNORE INTO shelf VALUES ('lamp', 100), ('desk', 1);
    """,
)
db = service.db


@service.command("/reservations", "ReserveStock", "StockReserved", "StockRejected")
def reserve(command, order):
    item, count = order["item"], order["count"]
    if not db.execute("UPDATE shelf SET free = free - ? WHERE item = ? AND free >= ?", [count, item, count]).rowcount:
        raise RefusedError("OUT_OF_STOCK", f"fewer than {count} of {item} are left")
    db.execute("INSERT INTO reservations VALUES (?, ?, ?)", [command, item, count])
    return {"reservation": command}


@service.undo("/releases", "ReleaseStock", "StockReleased")
def release(command):
    held = db.execute("SELECT count, item FROM reservations WHERE command = ?", [command]).fetchall()
    db.executemany("UPDATE shelf SET free = free + ? WHERE item = ?", held)
    db.execute("DELETE FROM reservations WHERE command = ?", [command])


service.show(free="SELECT * FROM shelf", reserved="SELECT item, sum(count) FROM reservations GROUP BY item")
service.run()
