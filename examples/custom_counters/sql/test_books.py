"""Put `with_a_query_each` in the place of `with_one_join`: same answer, but the gate fails."""

import pytest


def with_one_join(db):
    return dict(db.execute("SELECT title, name FROM books JOIN authors ON author = id"))


def with_a_query_each(db):
    return {
        title: db.execute("SELECT name FROM authors WHERE id = ?", [author]).fetchone()[0]
        for title, author in db.execute("SELECT title, author FROM books").fetchall()
    }


authors_by_title = with_one_join


@pytest.mark.counters("sql-statements")
def test_every_book_has_its_author(db):
    assert authors_by_title(db) == {f"B{n}": f"A{n}" for n in range(20)}
