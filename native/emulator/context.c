/* The pool of contexts, the process's totals, and the one lock. */
#include <limits.h>
#include <signal.h>

#include "arch.h"

/* Far enough below the libraries that the guest's own mappings land as they would without us. */
#define DISTANCE_FROM_ANCHOR (1ULL << 30)

struct process process;
static bool locked;

uint64_t block_signals(void) {
    uint64_t all = ~0ULL, mask = 0;
    KERNEL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
    return mask;
}

void set_signal_mask(uint64_t mask) {
    KERNEL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, 0, sizeof mask);
}

uint64_t lock(void) {
    uint64_t mask = block_signals();
    /* Sleep, not yield: the holder may have a lower priority. */
    while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE))
        KERNEL(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000});
    return mask;
}

void unlock(uint64_t mask) {
    __atomic_clear(&locked, __ATOMIC_RELEASE);
    set_signal_mask(mask);
}

int64_t context_total(const struct context *context, enum total total) {
    int64_t sum = context->totals[total];
    for (int lane = 0; (int)total < TALLY_KINDS && lane < LANES; lane++)
        sum += context->tallies[total][lane];
    return sum;
}

static void tell_ancestors(enum total total, int64_t amount) {
    for (int i = 0; amount && i < process.ancestor_count; i++)
        ATOMIC_ADD(&process.ancestors[i]->totals[total], amount);
}

void note(enum total total, int64_t amount) {
    if (total != TOTAL_RUNNING_CHILDREN) ATOMIC_ADD(&process.retired[total], amount);
    tell_ancestors(total, amount);
}

void tell_children(void) {
    bool counts = process.open_counters || process.prepared_features;
    if (process.children) process.children->wanted = counts ? process.features : 0;
}

void publish(struct context *context) {
    /* An ancestor may have asked for more events since this process was forked. */
    for (int i = 0; i < process.ancestor_count; i++)
        if (process.ancestors[i]->wanted & ~(context->features | PROFILE_BLOCKS))
            ATOMIC_ADD(&process.ancestors[i]->totals[LOST_TO_BUSY_THREAD], 1);
    for (int total = 0; process.ancestor_count && total < TOTAL_KINDS; total++) {
        int64_t now = context_total(context, total);
        tell_ancestors(total, now - context->published[total]);
        context->published[total] = now;
    }
}

void sum_totals(int64_t *totals) {
    for (int total = 0; total < TOTAL_KINDS; total++) {
        totals[total] = process.retired[total];
        if (process.children) totals[total] += process.children->totals[total];
        for (struct context *context = process.contexts; context; context = context->next)
            if (context->thread) totals[total] += context_total(context, total);
    }
}

/* A thread in a loop of direct branches runs on, but cannot reach other code without a lookup. */
void make_stale(struct context *context) {
    if (!__atomic_exchange_n(&context->stale, true, __ATOMIC_SEQ_CST)) arch_clear_lookups(context);
}

static struct context *create_context(void) {
    static int created;
    /* One span more than is needed leaves room to align the cache. */
    uint64_t size = (sizeof(struct context) / CACHE_SIZE + 3) * CACHE_SIZE;
    uint64_t hint = process.anchor - DISTANCE_FROM_ANCHOR - (created + 1) * size;
    uint8_t *memory = map_memory(hint & -(uint64_t)CACHE_SIZE, size, MAP_PRIVATE);
    if (!memory) return NULL;
    uint8_t *cache = memory + (-(uint64_t)memory & (CACHE_SIZE - 1));
    struct context *context = (struct context *)(cache + CACHE_SIZE);
    /* A huge page would be copied whole on each fork's first write. */
    KERNEL(SYS_madvise, memory, size, MADV_NOHUGEPAGE);
    context->cache = context->code = cache;
    if (failed(KERNEL(SYS_mprotect, cache, CACHE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC)) ||
        !arch_init_context(context, created)) {
        KERNEL(SYS_munmap, memory, size);
        return NULL;
    }
    created++;
    context->first_code = context->code;
    context->stale = true;
    struct context **last = &process.contexts;
    while (*last) last = &(*last)->next;
    return *last = context;
}

/* Contexts keep their translations, so take one that has these features, or else a new one. */
struct context *idle_context(uint32_t features) {
    struct context *other = NULL;
    for (struct context *context = process.contexts; context; context = context->next) {
        if (context->occupied) continue;
        if (context->features == features) return context;
        other = context;
    }
    return create_context() ?: other;
}

struct context *acquire_context(long thread) {
    struct context *context = idle_context(process.features);
    if (!context) return NULL;
    if (!process.followed++) wrap_signal_handlers();
    note(TOTAL_RUNNING_CHILDREN, 1);
    context->occupied = true;
    context->thread = thread;
    context->cursor = context->records;
    context->retired_at_start = process.retired[TOTAL_INSTRUCTIONS];
    context->interrupted = NULL;
    context->suspended = context->in_syscall = false;
    context->alternate_stack_size = 0;
    return context;
}

static void retire(struct context *context) {
    for (int total = 0; total < TOTAL_KINDS; total++) {
        ATOMIC_ADD(&process.retired[total], context_total(context, total));
        context->totals[total] = context->published[total] = 0;
    }
    memset(context->tallies, 0, sizeof context->tallies);
    context->thread = 0;
    if (!--process.followed) unwrap_signal_handlers();
}

void release_context(struct context *context) {
    publish(context);
    if (!context->in_syscall) note(TOTAL_RUNNING_CHILDREN, -1);
    if (context->interrupted) context->interrupted->suspended = false;
    retire(context);
}

/* Frees a context that its thread has left by a long jump, so it may be in any state. */
void abandon_context(struct context *context) {
    release_context(context);
    context->stale = true;
    context->occupied = false;
}

void abandon_interrupted(struct context *context) {
    while (context->interrupted) {
        struct context *left = context->interrupted;
        context->interrupted = left->interrupted;
        abandon_context(left);
    }
}

struct context *context_of(long thread) {
    struct context *context = process.contexts;
    while (context && (context->thread != thread || context->suspended)) context = context->next;
    return context;
}

/* Only the forking thread lives on, and work done so far is the parent's to report. */
void become_child(long parent_thread) {
    process.id = KERNEL(SYS_getpid);
    for (int total = 0; process.children && total < TOTAL_KINDS; total++)
        process.retired[total] += process.children->totals[total];
    process.children = NULL;
    for (struct context *context = process.contexts; context; context = context->next) {
        if (!context->occupied) continue;
        if (context->thread == parent_thread) {
            context->thread = process.id;
            for (int total = 0; total < TOTAL_KINDS; total++)
                context->published[total] = context_total(context, total);
            continue;
        }
        if (context->thread) retire(context);
        context->stale = true;
        context->occupied = false;
    }
}

void notice_native_fork(void) {
    if (process.id == KERNEL(SYS_getpid)) return;
    locked = false;
    process.ancestor_count = 0;
    process.inherited_features = 0;
    become_child(LONG_MIN);
}
