"""Registers a user in SQLite and sends an email event: both or neither, wherever it is killed.

Usage: register_user.py ADDRESS DATABASE (register EMAIL | answer-checks)
It needs the topic emails, and at least one running `answer-checks`.
"""

import sqlite3
import sys
import uuid

import grpc
from stratalog.v1.record_pb2 import Batch, Record, Write
from stratalog.v1.transactions_pb2 import (
    CommitRequest,
    PrepareRequest,
    RollbackRequest,
    WatchChecksRequest,
)
from stratalog.v1.transactions_pb2_grpc import TransactionServiceStub

SCHEMA = """
CREATE TABLE IF NOT EXISTS users (email TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS outcomes (id TEXT PRIMARY KEY, committed BOOLEAN NOT NULL);
"""


def register(broker: TransactionServiceStub, db: sqlite3.Connection, email: str) -> bool:
    transaction = uuid.uuid4().hex
    event = Write(topic="emails", batch=Batch(records=[Record(value=f"welcome {email}".encode())]))
    broker.Prepare(
        PrepareRequest(transaction_id=transaction, producer_group="signup", writes=[event])
    )
    try:
        with db:
            db.execute("INSERT INTO outcomes VALUES (?, TRUE)", [transaction])
            db.execute("INSERT INTO users VALUES (?)", [email])
    except sqlite3.IntegrityError:
        broker.Rollback(RollbackRequest(transaction_id=transaction))
        return False
    broker.Commit(CommitRequest(transaction_id=transaction))
    return True


def answer_checks(broker: TransactionServiceStub, db: sqlite3.Connection) -> None:
    for check in broker.WatchChecks(WatchChecksRequest(producer_group="signup")):
        transaction = check.transaction.transaction_id
        # If `register` is only slow, this row makes it fail, so the two cannot disagree.
        with db:
            db.execute("INSERT OR IGNORE INTO outcomes VALUES (?, FALSE)", [transaction])
        if db.execute("SELECT committed FROM outcomes WHERE id = ?", [transaction]).fetchone()[0]:
            broker.Commit(CommitRequest(transaction_id=transaction))
        else:
            broker.Rollback(RollbackRequest(transaction_id=transaction))


def main(address: str, database: str, *command: str) -> None:
    broker = TransactionServiceStub(grpc.insecure_channel(address))
    db = sqlite3.connect(database)
    db.executescript(SCHEMA)
    match command:
        case ["register", email]:
            sys.exit(0 if register(broker, db, email) else f"{email} was not registered")
        case ["answer-checks"]:
            answer_checks(broker, db)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
