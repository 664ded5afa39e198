/* Wraps whatever allocator Python has. The wrapper stays for good: another may lie over it. */
#include "../profile/frames.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/syscall.h>

#include "../io/harness.h"
#include "api.h"

enum { FIRST_SLOTS = 1 << 10, SITE_SLOTS = 1 << 10 };

struct block {
    void *address;
    size_t size;
};

struct tally {
    struct tally *next;
    bool enabled;
    struct allocations totals;
    /* The blocks that it counted and that are still live, by open addressing. Freeing an older
       block does not lower the level, as in tracemalloc. */
    struct block *blocks;
    size_t slots, live_blocks;
    uint64_t live_bytes;
    struct site *sites[SITE_SLOTS];
};

/* The raw domain is used without the GIL. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tally *tallies;

/* One domain passes large blocks on to another, and they must count once. */
static _Thread_local bool inside;
static _Thread_local bool reached;
static _Thread_local int thread_id;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static size_t hash(uintptr_t address)
{
    return address * UINT64_C(0x9E3779B97F4A7C15) >> 24;
}

static size_t home_slot(const struct tally *tally, const void *address)
{
    return hash((uintptr_t)address) & (tally->slots - 1);
}

static size_t find_slot(const struct tally *tally, const void *address)
{
    size_t slot = home_slot(tally, address);
    while (tally->blocks[slot].address && tally->blocks[slot].address != address)
        slot = (slot + 1) & (tally->slots - 1);
    return slot;
}

static bool grow(struct tally *tally)
{
    size_t old_slots = tally->slots, slots = old_slots ? 2 * old_slots : FIRST_SLOTS;
    struct block *old = tally->blocks, *blocks = calloc(slots, sizeof *blocks);
    if (!blocks)
        return false;
    tally->blocks = blocks;
    tally->slots = slots;
    for (size_t slot = 0; slot < old_slots; slot++)
        if (old[slot].address)
            blocks[find_slot(tally, old[slot].address)] = old[slot];
    free(old);
    return true;
}

static void remove_block(struct tally *tally, const void *address)
{
    if (!tally->live_blocks)
        return;
    size_t hole = find_slot(tally, address), mask = tally->slots - 1;
    if (!tally->blocks[hole].address)
        return;
    tally->live_bytes -= tally->blocks[hole].size;
    tally->live_blocks--;
    /* Move back each later block that the hole would cut off from its home. */
    for (size_t slot = (hole + 1) & mask; tally->blocks[slot].address; slot = (slot + 1) & mask) {
        size_t home = home_slot(tally, tally->blocks[slot].address);
        if (((slot - home) & mask) >= ((slot - hole) & mask)) {
            tally->blocks[hole] = tally->blocks[slot];
            hole = slot;
        }
    }
    tally->blocks[hole].address = NULL;
}

/* NULL if this thread runs no Python code, or has let go of the GIL. */
static PyCodeObject *running_code(void)
{
    PyThreadState *state = PyThreadState_GetUnchecked();
    if (!state || state != PyGILState_GetThisThreadState() || !CURRENT_FRAME(state))
        return NULL;
    PyObject *code = code_of(CURRENT_FRAME(state));
    return PyCode_Check(code) ? (PyCodeObject *)code : NULL;
}

static struct site *find_site(struct tally *tally, PyCodeObject *code)
{
#if PY_VERSION_HEX < 0x030B0000
    uintptr_t filename = (uintptr_t)code->co_filename, name = (uintptr_t)code->co_name;
#else
    uintptr_t filename = (uintptr_t)code->co_filename, name = (uintptr_t)code->co_qualname;
#endif
    struct site **slot = &tally->sites[hash(filename + name) % SITE_SLOTS], *site = *slot;
    while (site && (site->filename != filename || site->name != name))
        site = site->same_hash;
    if (!site && (site = malloc(sizeof *site))) {
        Py_INCREF((PyObject *)filename);
        Py_INCREF((PyObject *)name);
        *site = (struct site){tally->totals.sites, *slot, filename, name, 0, 0};
        *slot = tally->totals.sites = site;
    }
    return site;
}

static void add_block(struct tally *tally, void *address, size_t size)
{
    PyCodeObject *code = running_code();
    struct site *site = code ? find_site(tally, code) : NULL;
    if (site) {
        site->count++;
        site->bytes += size;
    }
    tally->totals.count++;
    tally->totals.bytes += size;
    remove_block(tally, address); /* It may have been freed while the wrapper was out. */
    if (2 * tally->live_blocks >= tally->slots && !grow(tally)) {
        tally->totals.peak_lost = true;
        return;
    }
    tally->blocks[find_slot(tally, address)] = (struct block){address, size};
    tally->live_blocks++;
    tally->live_bytes += size;
    if (tally->live_bytes > tally->totals.peak)
        tally->totals.peak = tally->live_bytes;
}

static void note(void *freed, void *allocated, size_t size)
{
    if (!thread_id)
        thread_id = syscall(SYS_gettid);
    if (is_harness_thread(thread_id))
        allocated = NULL;
    take_lock();
    for (struct tally *tally = tallies; tally; tally = tally->next) {
        if (freed)
            remove_block(tally, freed);
        if (allocated && tally->enabled)
            add_block(tally, allocated, size);
    }
    release_lock();
}

/* Says whether this call is the one to count. */
static bool enter(void)
{
    reached = true;
    if (inside || !__atomic_load_n(&tallies, __ATOMIC_RELAXED))
        return false;
    return inside = true;
}

static void *leave(bool counted, void *freed, void *allocated, size_t size)
{
    if (counted) {
        if (allocated)
            note(freed, allocated, size);
        inside = false;
    }
    return allocated;
}

static void *wrap_malloc(void *context, size_t size)
{
    PyMemAllocatorEx *real = context;
    bool counted = enter();
    return leave(counted, NULL, real->malloc(real->ctx, size), size);
}

static void *wrap_calloc(void *context, size_t count, size_t size)
{
    PyMemAllocatorEx *real = context;
    bool counted = enter();
    return leave(counted, NULL, real->calloc(real->ctx, count, size), count * size);
}

static void *wrap_realloc(void *context, void *address, size_t size)
{
    PyMemAllocatorEx *real = context;
    bool counted = enter();
    return leave(counted, address, real->realloc(real->ctx, address, size), size);
}

static void wrap_free(void *context, void *address)
{
    PyMemAllocatorEx *real = context;
    bool counted = enter();
    if (counted)
        note(address, NULL, 0);
    real->free(real->ctx, address);
    leave(counted, NULL, NULL, 0);
}

/* Stopping tracemalloc puts back the allocator that it found, which may be from before ours. */
static bool is_wrapped(void)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    reached = false;
    inside = true;
    PyObject_Free(PyObject_Malloc(1));
    inside = false;
    PyGILState_Release(gil);
    return reached;
}

static void wrap(void)
{
    static const PyMemAllocatorDomain DOMAINS[] = {
        PYMEM_DOMAIN_RAW, PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};
    PyMemAllocatorEx *real = calloc(Py_ARRAY_LENGTH(DOMAINS), sizeof *real);
    PyGILState_STATE gil = PyGILState_Ensure();
    for (size_t index = 0; real && index < Py_ARRAY_LENGTH(DOMAINS); index++) {
        PyMem_GetAllocator(DOMAINS[index], real + index);
        PyMemAllocatorEx ours = {real + index, wrap_malloc, wrap_calloc, wrap_realloc, wrap_free};
        PyMem_SetAllocator(DOMAINS[index], &ours);
    }
    PyGILState_Release(gil);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(take_lock, release_lock, release_lock);
}

struct tally *tally_open(void)
{
    struct tally *tally = calloc(1, sizeof *tally);
    if (tally) {
        take_lock();
        tally->next = tallies;
        tallies = tally;
        release_lock();
    }
    return tally;
}

void tally_close(struct tally *tally)
{
    take_lock();
    struct tally **link = &tallies;
    while (*link != tally)
        link = &(*link)->next;
    *link = tally->next;
    release_lock();
    tally_reset(tally);
    free(tally);
}

void tally_switch(struct tally *tally, int enabled)
{
    bool wrapped = is_wrapped();
    if (enabled && !wrapped)
        wrap();
    take_lock();
    tally->totals.bypassed |= tally->enabled && !wrapped;
    tally->enabled = enabled;
    release_lock();
}

void tally_reset(struct tally *tally)
{
    take_lock();
    struct site *site = tally->totals.sites;
    free(tally->blocks);
    *tally = (struct tally){.next = tally->next, .enabled = tally->enabled};
    release_lock();
    PyGILState_STATE gil = PyGILState_Ensure();
    for (struct site *older; site; site = older) {
        older = site->older;
        Py_DECREF((PyObject *)site->filename);
        Py_DECREF((PyObject *)site->name);
        free(site);
    }
    PyGILState_Release(gil);
}

struct allocations tally_read(struct tally *tally)
{
    take_lock();
    struct allocations totals = tally->totals;
    release_lock();
    return totals;
}

void site_append_names(const struct site *site, uintptr_t list)
{
    append_object(site->filename, list);
    append_object(site->name, list);
}

void leave_out_threads(const int *ids, int count)
{
    set_harness_threads(ids, count);
}
