"""libotf through cffi: the independent writer and reader that ours are checked against."""

import ctypes.util

from cffi import FFI

from pytest_perfidious.trace import records as r

NAME = ctypes.util.find_library("open-trace-format")
MISSING = "libotf is not installed (Debian: libopen-trace-format1)"
_TYPES = {"b": "uint8_t", "i": "uint32_t", "q": "uint64_t", "s": "const char *", "p": "void *"}

# By record number: the handler's arguments, and our record for them.
HANDLERS = {
    0: ("qis", r.EventComment),
    1: ("qiiq", r.CounterValue),
    2: ("qiii", lambda time, function, process, source: r.Enter(time, process, function, source)),
    12: ("qiii", lambda time, function, process, source: r.Leave(time, process, function, source)),
    35: ("qi", r.BeginProcess),
    36: ("qi", r.EndProcess),
    13: ("iq", r.TimerResolution),
    14: ("iisi", r.Process),
    15: ("iisip", lambda s, id, name, n, at: r.ProcessGroup(s, id, _members(at, n), name)),
    16: ("iisii", lambda s, id, name, group, source: r.Function(s, id, group, name, source)),
    17: ("iis", r.FunctionGroup),
    18: ("iisiis", lambda s, id, n, bits, g, unit: r.CounterDefinition(s, id, g, n, bits, unit)),
    19: ("iis", r.CounterGroup),
    23: ("ibbbs", r.Version),
    24: ("is", r.Creator),
    34: ("is", r.DefinitionComment),
    61: ("iqq", r.TimeRange),
    64: ("iq", r.UniqueId),
    37: ("qqiii", lambda time, then, f, p, source: r.EnterSnapshot(time, p, f, then, source)),
    40: ("qis", r.SnapshotComment),
    67: ("qqiiq", lambda time, then, p, *value: r.CounterSnapshot(time, p, then, *value)),
    28: ("qiiqqq", lambda time, f, process, *cost: r.FunctionSummary(time, process, f, *cost)),
    29: ("qiiqqq", lambda time, g, process, *cost: r.FunctionGroupSummary(time, process, g, *cost)),
    39: ("qis", r.SummaryComment),
}
_WRITES = {
    "DefinitionComment": "is",
    "DefCreator": "is",
    "DefTimerResolution": "iq",
    "DefTimeRange": "iqqp",
    "DefProcess": "iisi",
    "DefProcessGroup": "iisip",
    "DefFunctionGroup": "iis",
    "DefFunction": "iisii",
    "DefCounterGroup": "iis",
    "DefCounter": "iisiis",
    "DefSclFile": "iis",
    "DefScl": "iiii",
    "DefCollectiveOperation": "iisi",
    "DefFile": "iisi",
    "DefKeyValue": "iiiss",
    "Enter": "qiii",
    "EnterKV": "qiiip",
    "Leave": "qiii",
    "Counter": "qiiq",
    "EventComment": "qis",
    "BeginProcess": "qi",
    "EndProcess": "qi",
    "SendMsg": "qiiiiii",
    "RecvMsg": "qiiiiii",
    "CollectiveOperation": "qiiiiiiqi",
    "EndCollectiveOperation": "qiq",
    "FileOperation": "qiiqiqqi",
    "RMAPut": "qiiiiiqi",
    "EnterSnapshot": "qqiii",
    "CounterSnapshot": "qqiiqp",
    "SnapshotComment": "qis",
    "SendSnapshot": "qqiiiiii",
    "CollopCountSnapshot": "qiiqp",
    "FunctionSummary": "qiiqqq",
    "FunctionGroupSummary": "qiiqqq",
    "SummaryComment": "qis",
    "CollopSummary": "qiiiqqqq",
    "FileOperationSummary": "qiiqqqqqqq",
}
KINDS = "definitions", "events", "snapshots", "statistics"


def _arguments(codes):
    return ", ".join(_TYPES[code] for code in codes)


ffi = FFI()
ffi.cdef(
    """
    void *OTF_FileManager_open(uint32_t); void OTF_FileManager_close(void *);
    void *OTF_Writer_open(const char *, uint32_t, void *); int OTF_Writer_close(void *);
    int OTF_Writer_setCompression(void *, int); void OTF_Writer_setFormat(void *, uint32_t);
    void *OTF_Reader_open(const char *, void *); int OTF_Reader_close(void *);
    void *OTF_HandlerArray_open(void); int OTF_HandlerArray_close(void *);
    int OTF_HandlerArray_setHandler(void *, void *, uint32_t);
    void *OTF_KeyValueList_new(void); uint8_t OTF_KeyValueList_close(void *);
    uint8_t OTF_KeyValueList_appendUint64(void *, uint32_t, uint64_t);
    """
    + "".join(f"uint64_t OTF_Reader_read{kind.title()}(void *, void *);" for kind in KINDS)
    + "".join(f"int OTF_Writer_write{n}(void *, {_arguments(a)});" for n, a in _WRITES.items())
)
lib = ffi.dlopen(NAME) if NAME else None


def _members(address, count):
    return tuple(ffi.unpack(ffi.cast("uint32_t *", address), count))


class Writer:
    """Has a method for each of `OTF_Writer_write...`."""

    def __init__(self, stub, streams, *, long=False, compress=False):
        self._manager = lib.OTF_FileManager_open(50)
        self._writer = lib.OTF_Writer_open(bytes(stub), streams, self._manager)
        lib.OTF_Writer_setFormat(self._writer, long)
        lib.OTF_Writer_setCompression(self._writer, 4 * compress)

    def __getattr__(self, name):
        function = getattr(lib, f"OTF_Writer_write{name}")

        def write(*arguments):
            assert function(self._writer, *arguments) == 1, name

        setattr(self, name, write)
        return write

    def __enter__(self):
        return self

    def __exit__(self, *_):
        lib.OTF_Writer_close(self._writer)
        lib.OTF_FileManager_close(self._manager)


def call_handlers(stub, kind, handlers):
    """`handlers` maps record numbers to functions of libotf's arguments that return 0."""
    manager = lib.OTF_FileManager_open(50)
    reader = lib.OTF_Reader_open(bytes(stub), manager)
    array = lib.OTF_HandlerArray_open()
    assert reader
    callbacks = {
        number: ffi.callback(f"int(void *, {_arguments(HANDLERS[number][0])}, void *)", handler)
        for number, handler in handlers.items()
    }
    for number, callback in callbacks.items():
        lib.OTF_HandlerArray_setHandler(array, callback, number)
    count = getattr(lib, f"OTF_Reader_read{kind.title()}")(reader, array)
    lib.OTF_HandlerArray_close(array)
    lib.OTF_Reader_close(reader)
    lib.OTF_FileManager_close(manager)
    assert count < 2**63, "libotf could not read the trace"
    return count


def read(stub, kind):
    records = []

    def handler(codes, make):
        def handle(_, *arguments):
            values = [
                (ffi.string(value).decode() if value else "") if code == "s" else value
                for code, value in zip(codes, arguments, strict=False)
            ]
            records.append(make(*values))
            return 0

        return handle

    call_handlers(stub, kind, {number: handler(*how) for number, how in HANDLERS.items()})
    return records
