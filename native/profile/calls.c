/* Builds a call tree from a frame evaluation hook (PEP 523). Unlike a tracing function, that
   leaves the bytecode specialised, and so the cost of each function as it is without us. */
#include "frames.h"

#include <sched.h>
#include <stdbool.h>

#include "api.h"

#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
#define Py_BUILD_CORE
#include <internal/pycore_interpframe_structs.h>
#undef Py_BUILD_CORE
#include <opcode.h>

/* Without the GIL, a loop inlines a generator only if nothing else refers to it. */
static bool loops_over_shared_generator(frame *callee, unsigned char opcode)
{
    if (opcode != FOR_ITER || callee->owner != FRAME_OWNED_BY_GENERATOR)
        return false;
    return Py_REFCNT((PyObject *)((char *)callee - offsetof(PyGenObject, gi_iframe))) > 1;
}
#else
#define loops_over_shared_generator(callee, opcode) ((void)(callee), false)
#endif

enum {
    MOST_EDGES = 1 << 18,
    HASH_SLOTS = 1 << 14,
    /* Hooked calls nest on the C stack, which plain ones do not. Deeper ones run unhooked. */
    DEEPEST = 200,
};

struct edge {
    struct edge *same_hash;
    struct node *caller, *callee;
    uintptr_t code;
};

/* Where a thread is. */
struct place {
    struct node *node;
    int depth;
    uintptr_t stack;
};

static struct node nodes[MOST_EDGES + 1];
static struct edge edges[MOST_EDGES], *by_hash[HASH_SLOTS];
static int node_count = 1, edge_count;

#ifdef Py_GIL_DISABLED
/* Never held across a point where the interpreter could stop the thread, and so never at a fork. */
static bool locked;
#define LOCK() while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE)) sched_yield()
#define UNLOCK() __atomic_clear(&locked, __ATOMIC_RELEASE)
#else
#define LOCK()
#define UNLOCK()
#endif

static _PyFrameEvalFunction evaluate_unhooked;
static bool following;

static uint64_t (*read_total)(void *);
static void *reader_context;
/* Changes whenever counting starts, which makes every thread's `last_total` stale. */
static unsigned period;

static uintptr_t route_keys[ROUTE_COUNT], latest_key;

static _Thread_local struct {
    struct place place;
    uint64_t last_total;
    unsigned period;
} thread = {.place = {.node = nodes}};

#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)

/* Charge this thread's work since the last time to a node, or to nobody. */
static void charge(struct node *node)
{
    uint64_t (*read)(void *) = __atomic_load_n(&read_total, __ATOMIC_ACQUIRE);
    if (!read)
        return;
    uint64_t total = read(reader_context);
    if (node && thread.period == period && total > thread.last_total)
        ADD(node->counts.own, total - thread.last_total);
    thread.last_total = total;
    thread.period = period;
}

/* Recursion goes back to the earlier node, to keep the tree small. Meeting a function again is not
   enough for that, or everything behind one decorator would fold together. */
static struct node *node_for(struct node *caller, uintptr_t code)
{
    if (caller->code == code)
        return caller;
    for (struct node *earlier = caller; earlier->caller; earlier = earlier->caller)
        if (earlier->code == code && earlier->caller->code == caller->code)
            return earlier;
    Py_INCREF((PyObject *)code);
    nodes[node_count] = (struct node){.caller = caller, .code = code, .index = node_count};
    return &nodes[node_count++];
}

/* When the tree is full, a new callee's work stays with its caller. */
static struct node *find_callee(struct node *caller, uintptr_t code)
{
    uint64_t hash = (code + caller->index) * UINT64_C(0x9E3779B97F4A7C15) >> 32;
    struct edge **slot = &by_hash[hash % HASH_SLOTS], *edge;
    LOCK();
    for (edge = *slot; edge && (edge->caller != caller || edge->code != code);)
        edge = edge->same_hash;
    if (!edge && edge_count < MOST_EDGES) {
        edge = &edges[edge_count++];
        *edge = (struct edge){*slot, caller, node_for(caller, code), code};
        *slot = edge;
    }
    UNLOCK();
    return edge ? edge->callee : caller;
}

/* A route is known by the place that called the hook, the C stack between the caller's hook and
   the callee's, and, from 3.12, the instruction that the caller is at. */
static uintptr_t route_key(PyThreadState *state, frame *callee, void *called_from,
                           uintptr_t stack_between)
{
    unsigned char opcode = 0;
#if PY_VERSION_HEX >= 0x030C0000
    frame *caller = CURRENT_FRAME(state);
    if (caller && PyCode_Check(code_of(caller))) {
        PyObject *thrown = PyErr_GetRaisedException();
        PyObject *bytecode = PyCode_GetCode((PyCodeObject *)code_of(caller));
        Py_ssize_t offset = PyUnstable_InterpreterFrame_GetLasti(caller);
        if (bytecode && offset >= 0 && offset < PyBytes_GET_SIZE(bytecode))
            opcode = PyBytes_AS_STRING(bytecode)[offset];
        Py_XDECREF(bytecode);
        PyErr_SetRaisedException(thrown);
    }
#else
    (void)state;
#endif
    if (loops_over_shared_generator(callee, opcode))
        opcode = 0;
    return (uintptr_t)called_from << 32 ^ stack_between << CHAR_BIT ^ opcode;
}

static void count_call(struct node *caller, struct node *callee, uintptr_t key)
{
    int route = ROUTE_COUNT - 1;
    while (route > 0 && route_keys[route] != key)
        route--;
    if (route == 0 && key != route_keys[0])
        latest_key = key;
    ADD(caller->counts.calls_made[route], 1);
    ADD(callee->counts.calls, 1);
}

static PyObject *evaluate(PyThreadState *state, frame *frame, int throwing);

static void set_hook(bool hooked)
{
    _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(),
                                         hooked ? evaluate : evaluate_unhooked);
}

/* What varies in cost is between two readings, and is charged to nobody. The rest is the same for
   each call by one route, so Python can take it off. */
static PyObject *evaluate(PyThreadState *state, frame *frame, int throwing)
{
    struct place caller = thread.place;
    charge(caller.node);
    struct place callee = {find_callee(caller.node, (uintptr_t)code_of(frame)), caller.depth + 1,
                           (uintptr_t)__builtin_frame_address(0)};
    if (read_total)
        count_call(caller.node, callee.node,
                   route_key(state, frame, __builtin_return_address(0),
                             caller.stack - callee.stack));
    thread.place = callee;
    if (callee.depth >= DEEPEST)
        set_hook(false);
    charge(NULL);

    PyObject *result = evaluate_unhooked(state, frame, throwing);

    /* Not `thread.place`, which a greenlet may have changed. */
    charge(callee.node);
    if (callee.depth >= DEEPEST)
        set_hook(following);
    thread.place = caller;
    return result;
}

void profile_follow(int follow)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    _PyFrameEvalFunction present = _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get());
    if (present != evaluate)
        evaluate_unhooked = present;
    following = follow;
    set_hook(follow);
    PyGILState_Release(gil);
}

void profile_count(uintptr_t reader, uintptr_t context)
{
    /* With the GIL, so that no other thread is inside a reader that is about to be closed. */
    PyGILState_STATE gil = PyGILState_Ensure();
    charge(thread.place.node);
    period++;
    if (reader)
        reader_context = (void *)context;
    __atomic_store_n(&read_total, (uint64_t(*)(void *))reader, __ATOMIC_RELEASE);
    charge(NULL);
    PyGILState_Release(gil);
}

void profile_reset(void)
{
    for (struct node *node = profile_next(0); node; node = profile_next(node->index + 1))
        node->counts = (struct counts){0};
}

void profile_learn_route(int route)
{
    route_keys[route] = latest_key;
    latest_key = 0;
}

void profile_forget_routes(void)
{
    memset(route_keys, 0, sizeof route_keys);
}

struct node *profile_next(int index)
{
    for (; index < node_count; index++)
        if (nodes[index].counts.calls || nodes[index].counts.own)
            return &nodes[index];
    return NULL;
}

void profile_append_code(uintptr_t code, uintptr_t list)
{
    append_object(code, list);
}
