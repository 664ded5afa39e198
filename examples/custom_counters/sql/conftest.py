"""Counts the SQL statements that a test runs on a real sqlite3 connection."""

import sqlite3

import pytest

from pytest_perfidious.sources import CounterSource

sqlite = CounterSource("sqlite")
statements = sqlite.add_counter("sql-statements", "SQL statements run")


def pytest_perfidious_sources():
    return [sqlite]


def on_statement(sql):
    if sqlite.profiling:
        sqlite.report({statements.id: 1})
        # sqlite3 tells only of a statement's start, so this entity is a moment on the timeline.
        sqlite.end_entity(sqlite.start_entity(sql))


@pytest.fixture
def db():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE authors (id INTEGER PRIMARY KEY, name TEXT)")
    connection.execute("CREATE TABLE books (author INTEGER REFERENCES authors, title TEXT)")
    connection.executemany("INSERT INTO authors VALUES (?, ?)", [(n, f"A{n}") for n in range(20)])
    connection.executemany("INSERT INTO books VALUES (?, ?)", [(n, f"B{n}") for n in range(20)])
    connection.set_trace_callback(on_statement)
    yield connection
    connection.close()
