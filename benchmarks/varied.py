"""Fifty small, unlike pieces of work, and a test file that repeats each of them."""

PRELUDE = """
import array, ast, asyncio, base64, bisect, collections, copy, csv, dataclasses, datetime, decimal
import difflib, enum, fractions, functools, hashlib, heapq, html, io, ipaddress, itertools, json
import logging, math, pathlib, pickle, random, re, shlex, sqlite3, statistics, string, struct
import textwrap, unicodedata, urllib.parse, uuid, xml.etree.ElementTree, zlib
import pytest

TEXT = " ".join(f"word{n % 37} Thing-{n}" for n in range(120))
ROWS = [{"id": n, "name": f"row {n}", "tags": ["a", str(n)]} for n in range(30)]
NUMBERS = [(n * 7919) % 1009 for n in range(300)]
PATTERN = re.compile(r"([A-Z])\\w+-(\\d+)")
DATABASE = sqlite3.connect(":memory:")
DATABASE.execute("create table t (n)")
DATABASE.executemany("insert into t values (?)", zip(NUMBERS))
LOOP = asyncio.new_event_loop()
Colour = enum.Enum("Colour", "RED GREEN BLUE")
Point = dataclasses.make_dataclass("Point", ["x", "y"], order=True)

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def caught(n):
    try:
        return 1 // n
    except ZeroDivisionError:
        return 0

async def relay():
    for _ in range(5):
        await asyncio.sleep(0)
"""

WORK = {
    "arithmetic": "sum(n * n % 7 for n in NUMBERS)",
    "array": "array.array('d', NUMBERS).tolist()",
    "ast": "ast.dump(ast.parse('f(a + 1, b=[c for c in d])'))",
    "asyncio": "LOOP.run_until_complete(relay())",
    "base64": "base64.b85decode(base64.b85encode(TEXT[:200].encode()))",
    "bigint": "str(7**900 // 3**200)",
    "bisect": "[bisect.bisect(NUMBERS, n) for n in range(80)]",
    "calls": "fibonacci(11)",
    "copy": "copy.deepcopy(ROWS[:6])",
    "counter": "collections.Counter(TEXT.split()).most_common(5)",
    "csv": "csv.DictWriter(io.StringIO(), ROWS[0]).writerows(ROWS)",
    "dataclass": "sorted(Point(n, -n) for n in NUMBERS[:30])",
    "datetime": "[(datetime.date.min + datetime.timedelta(n)).isoformat() for n in range(30)]",
    "decimal": "sum(decimal.Decimal(n) / 7 for n in range(60))",
    "deque": "collections.deque(map(str, NUMBERS), maxlen=9)",
    "dict": "{str(n): n for n in NUMBERS}",
    "difflib": "difflib.SequenceMatcher(None, TEXT[:60], TEXT[9:70]).ratio()",
    "encode": "TEXT.encode('utf-16').decode('utf-16').title()",
    "enum": "[Colour(n % 3 + 1).name for n in range(50)]",
    "exceptions": "[caught(n & 1) for n in range(90)]",
    "floats": "[repr(n / 7) for n in range(50)]",
    "format": "['{:>8} {!r}'.format(n, 'x') for n in range(60)]",
    "fractions": "sum(fractions.Fraction(1, n) for n in range(1, 15))",
    "functools": "functools.reduce(lambda a, b: a ^ b, NUMBERS)",
    "hashlib": "hashlib.sha256(TEXT.encode() * 4).hexdigest()",
    "heapq": "heapq.nsmallest(20, NUMBERS)",
    "html": "html.unescape(html.escape('<a> & ' * 20))",
    "ipaddress": "[ipaddress.ip_address(f'192.0.2.{n}').packed for n in range(15)]",
    "itertools": "list(itertools.permutations(range(5)))",
    "json_dumps": "json.dumps(ROWS[:8], indent=1)",
    "json_loads": "json.loads(json.dumps(ROWS))",
    "logging": "logging.Formatter('%(name)s %(message)s').format(logging.makeLogRecord({}))",
    "math": "math.fsum(map(math.sin, NUMBERS))",
    "pathlib": "[(pathlib.PurePosixPath('a/b') / f'{n}.py').suffix for n in range(10)]",
    "pickle": "pickle.loads(pickle.dumps(ROWS))",
    "random": "random.sample(NUMBERS, 60)",
    "re": "PATTERN.sub(r'\\2', TEXT)",
    "sets": "set(NUMBERS) ^ set(range(200))",
    "shlex": "shlex.split(TEXT[:90])",
    "sort": "sorted(TEXT.split(), key=str.lower)",
    "sqlite": "DATABASE.execute('select n % 9, count(*) from t group by 1').fetchall()",
    "statistics": "statistics.pstdev(NUMBERS[:40])",
    "struct": "list(struct.iter_unpack('<HH', struct.pack('<300H', *NUMBERS)))",
    "template": "string.Template('$id is $name. ' * 20).substitute(ROWS[3])",
    "textwrap": "textwrap.fill(TEXT[:400], 30)",
    "unicodedata": "unicodedata.normalize('NFD', 'd\\u00e9j\\u00e0 vu ' * 80)",
    "urllib": "urllib.parse.parse_qs(urllib.parse.urlencode(ROWS[5], doseq=True))",
    "uuid": "[str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(8)]",
    "xml": "xml.etree.ElementTree.fromstring('<a>' + '<b c=\"d\">e</b>' * 30 + '</a>')",
    "zlib": "zlib.decompress(zlib.compress(TEXT.encode()))",
}


def test_file(rounds: int) -> str:
    """Each piece twice: `test_changed_*` does it `rounds` times, and `test_same_*` 100 times."""
    parts = [PRELUDE]
    for index, (name, work) in enumerate(WORK.items()):
        parts.append(f"def {name}_work(rounds):\n    for _ in range(rounds):\n        {work}\n")
        kinds = [("changed", rounds), ("same", 100)]
        (called, called_rounds), (marked, marked_rounds) = kinds[:: 1 if index % 2 else -1]
        parts.append(f"def test_{called}_{name}(perf): perf({name}_work, {called_rounds})\n")
        parts.append(
            f"@pytest.mark.counters\ndef test_{marked}_{name}(): {name}_work({marked_rounds})\n"
        )
    return "\n".join(parts)
