"""A small application, and edits that each make one of its functions do more work."""

from typing import NamedTuple

APPLICATION = '''
import asyncio, copy, dataclasses, functools, hashlib, json, logging, re, threading, zlib
from collections import deque

log = logging.getLogger("shop")
WORDS = [f"word{n * 7919 % 500}" for n in range(600)]
ORDERS = [{"id": n, "tags": ["a", "b"], "price": n * 37 % 101} for n in range(100)]
BLOB = " ".join(WORDS).encode() * 8
RETRIES = 20

def clean(word):
    return word.strip().lower()

def tokenise():
    return [clean(word) for word in WORDS]

def valid(order):
    return all(key in order for key in ("id", "tags", "price"))

def store():
    kept = []
    for order in ORDERS:
        kept.append(dict(order))
    return kept

def subtotal():
    total = 0
    for order in ORDERS:
        total += order["price"]
    return total

def checksum():
    value = 0
    for n in range(2000):
        value = (value * 31 + n) % 65521
    return value

def headline():
    for word in WORDS[:100]:
        clean(word)

def find_order():
    for order in ORDERS:
        if valid(order) and order["id"] == 10:
            found = order
            break
    return found

def poll():
    for attempt in range(RETRIES):
        delay = sum(range(attempt, attempt + 50))
    return delay

@functools.lru_cache(None)
def tax_rate(band):
    return sum(n % 7 for n in range(band, band + 40))

def taxes():
    return [tax_rate(order["id"] % 4) for order in ORDERS]

def ways(n, known):
    if n in known:
        return known[n]
    known[n] = 1 if n < 2 else ways(n - 1, known) + ways(n - 2, known)
    return known[n]

def routes():
    return ways(15, {})

class Basket:
    @functools.cached_property
    def weight(self):
        return sum(len(order["tags"]) for order in ORDERS)

def shipping():
    basket = Basket()
    return [basket.weight for _ in range(10)]

def cheapest():
    return min(WORDS)

def pack():
    return zlib.compress(BLOB, 1)

def etag():
    return zlib.crc32(BLOB)

def unique():
    seen = set(WORDS[:200])
    return sum(1 for word in WORDS if word in seen)

def export():
    return json.dumps(ORDERS)

def scan():
    return re.findall(rb"word1\\d", BLOB[:3000])

def audit():
    for order in ORDERS:
        log.debug("order %s", order)

def lookup():
    for word in WORDS:
        ORDERS[0].get(word)

@dataclasses.dataclass
class Item:
    price: int

    def __lt__(self, other):
        return self.price < other.price

def ranking():
    return sorted(Item(order["price"]) for order in ORDERS)

def lines():
    for order in ORDERS:
        yield str(order["id"])

def receipt():
    return list(lines())

def timed(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)
    return wrapper

@timed
def discount(order):
    return order["price"] // 10

def discounts():
    return [discount(order) for order in ORDERS]

async def fetch(order):
    await asyncio.sleep(0)
    return order["id"]

async def parse_reply(order):
    await asyncio.sleep(0)
    return order["tags"][:]

async def fetch_all():
    for order in ORDERS[:30]:
        await fetch(order)
        await parse_reply(order)

def serve():
    asyncio.run(fetch_all())

def index_words():
    return {word: len(word) for word in WORDS}

def reindex():
    worker = threading.Thread(target=index_words)
    worker.start()
    worker.join()

def background():
    """Runs in every test, so that the guilty function is never the only one."""
    tokenise(), subtotal(), ranking(), export(), discounts(), sum(map(valid, ORDERS))
'''


class Regression(NamedTuple):
    kind: str
    #: The function that the test calls, and the one that is to blame.
    entry: str
    guilty: str
    old: str
    new: str


# fmt: off
REGRESSIONS = [Regression(*row) for row in [
    ("new call", "store", "store", "dict(order)", "copy.deepcopy(order)"),
    ("new call", "subtotal", "subtotal", 'total += order["price"]',
     'total += valid(order) * order["price"]'),
    ("new call", "tokenise", "clean", "word.strip()", r're.sub(r"\s", "", word)'),
    ("new call", "audit", "audit", '"order %s", order', '"order %s", json.dumps(order)'),
    ("new call", "discounts", "timed.wrapper", "return function(*args)",
     'log.debug("call"); return function(*args)'),
    ("longer loop", "checksum", "checksum", "range(2000)", "range(2400)"),
    ("longer loop", "headline", "headline", "WORDS[:100]", "WORDS[:400]"),
    ("longer loop", "find_order", "find_order", "            break\n", ""),
    ("longer loop", "poll", "poll", "RETRIES = 20", "RETRIES = 60"),
    ("lost cache", "taxes", "tax_rate", "@functools.lru_cache(None)\n", ""),
    ("lost cache", "routes", "ways", "if n in known", "if n in ()"),
    ("lost cache", "shipping", "Basket.weight", "@functools.cached_property", "@property"),
    ("slower C call", "cheapest", "cheapest", "min(WORDS)", "sorted(WORDS)[0]"),
    ("slower C call", "pack", "pack", "BLOB, 1)", "BLOB, 9)"),
    ("slower C call", "etag", "etag", "zlib.crc32(BLOB)", "hashlib.sha3_512(BLOB).digest()"),
    ("slower C call", "unique", "unique", "set(WORDS[:200])", "WORDS[:200]"),
    ("slower C call", "scan", "scan", r'rb"word1\d"', r'rb"\w*d1\d"'),
    ("library option", "export", "export", "json.dumps(ORDERS)", "json.dumps(ORDERS, indent=2)"),
    ("exceptions", "lookup", "lookup", "ORDERS[0].get(word)",
     "try: ORDERS[0][word]\n        except KeyError: pass"),
    ("special method", "ranking", "Item.__lt__", "self.price < other.price",
     "dataclasses.astuple(self) < dataclasses.astuple(other)"),
    ("generator", "receipt", "lines", 'str(order["id"])', "repr(order)"),
    ("async", "serve", "fetch", 'return order["id"]',
     'await asyncio.sleep(0); return order["id"]'),
    ("async", "serve", "parse_reply", 'order["tags"][:]', "json.loads(json.dumps(order))"),
    ("async", "serve", "fetch_all", "await fetch(order)",
     "await asyncio.create_task(fetch(order))"),
    ("thread", "reindex", "index_words", "word: len(word)", "word.title(): len(word.encode())"),
]]
# fmt: on
