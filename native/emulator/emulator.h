/* The translator's shared state. "Guest" is the code being counted, "host" its translation. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "api.h"
#include "kernel.h"
#include "model.h"

enum {
    TALLY_KINDS = TOTAL_STORES + 1,
    /* Sites spread their additions over lanes, so that one does not wait for the last. */
    LANES = 16,
    RECORDING = MODEL_CACHES | MODEL_BRANCHES,
    /* Code and stubs lie together in one aligned span of this size. */
    CACHE_SIZE = 32 << 20,
    STUBS_SIZE = 8 << 20,
    MAX_BLOCKS = 1 << 18,
    MAX_EXITS = 1 << 19,
    MAX_MARKS = 1 << 21,
    MAX_PROFILED = 1 << 20,
    MAX_SEEN_REGIONS = 256,
    BUCKETS = 1 << 15,
    MAX_ANCESTORS = 32,
};

/* Work that is done but not yet added to the tallies. It is a constant of each place in the code.
 */
struct pending {
    int16_t of[TALLY_KINDS];
};

/* How control arrives at a block, which decides the code that it starts with. */
enum arrival { BY_JUMP, BY_CALL, BY_LOOKUP };

struct block {
    uint64_t pc;
    uint8_t *code;
    struct pending pending;
    uint32_t next;
    uint16_t lent;
    uint8_t arrival;
    bool flags_dead;
};

/* Why translated code calls the dispatcher. Each number from FIRST_EXIT on is a `struct exit`. */
enum { EXIT_LOOKUP_MISSED, EXIT_SYSCALL_DONE, EXIT_SIGNAL_RETURNED, FIRST_EXIT };
enum exit_reason { TO_JUMP, TO_CALL, TO_SYSCALL, TO_REQUEST, TO_DRAIN, TO_RETRANSLATE };

struct exit {
    uint64_t pc;
    /* The branch that leads here, until it is linked. For TO_DRAIN, the code to go on with. */
    uint8_t *site;
    struct pending pending;
    uint16_t lent;
    uint8_t reason;
};

/* A host address at which the guest's state is known, as it is before the instruction at `pc`. */
struct mark {
    uint64_t pc;
    struct pending pending;
    uint32_t offset;
    /* Records written past the cursor, and the architecture's note of borrowed registers. */
    uint16_t records, borrowed;
};

enum trust {
    /* A private, read-only mapping of a file. */
    STABLE,
    /* Private, read-only and anonymous: valid as long as we see every system call. */
    SEALED,
    /* Writable or shared: each instruction checks its bytes before it runs. */
    CHANGING,
};

/* An executable mapping. */
struct region {
    uint64_t start, end, inode, offset;
    uint8_t trust;
    bool is_kernel, uses_rseq;
};

struct profiled {
    uint64_t pc;
    int64_t running, counted;
};

/* All that one thread needs to run translated, its code cache included, so none of it is locked. */
struct context {
    struct registers registers;
    struct arch_context arch;
    /* Where the dispatcher's stack starts; 0 to stay on the guest's. */
    uint64_t dispatcher_stack;
    uint64_t *cursor;
    uint32_t exit;
    /* Cleared by the last instruction that a thread runs here. */
    volatile uint32_t occupied;
    int64_t tallies[TALLY_KINDS][LANES];
    int64_t totals[TOTAL_KINDS], published[TOTAL_KINDS], retired_at_start;

    struct context *next;
    /* 0 once released. */
    long thread;
    uint32_t features;
    volatile bool stale, in_syscall;
    long syscall_number, syscall_arguments[6];
    uint64_t start_mask, alternate_stack, alternate_stack_size;

    /* A signal handler that interrupts a translation midway gets a context of its own. */
    struct context *interrupted;
    void *signal_frame;
    bool suspended;

    /* Fixed code comes first in the cache, then blocks from `first_code`, then stubs. */
    uint8_t *cache, *first_code, *code, *stubs;
    uint32_t block_count, exit_count, mark_count, region_count, profiled_count;
    uint32_t rewrites, next_lane, model_epoch;

    struct region regions[MAX_SEEN_REGIONS];
    uint64_t records[RECORDS_BEFORE_DRAIN + RECORDS_SLACK];
    struct model model PAGE_ALIGNED;
    uint32_t buckets[BUCKETS] PAGE_ALIGNED;
    uint8_t stack[1 << 20];
    struct block blocks[MAX_BLOCKS];
    /* Data for translated code, one word for each block, kept apart from the code. */
    uint64_t constants[MAX_BLOCKS];
    struct exit exits[MAX_EXITS];
    struct mark marks[MAX_MARKS];
    struct profiled profile[MAX_PROFILED];
};

/* Shared memory to which a process's descendants add their work. */
struct family {
    int64_t totals[TOTAL_KINDS];
    /* The features that the process needs now; 0 once it has nothing to count. */
    volatile uint32_t wanted;
};

struct process {
    long id;
    struct context *contexts;
    int followed, open_counters, enabled_counters, enabled_models;
    uint32_t features, prepared_features, inherited_features, model_epoch;
    /* The work of released contexts, and the CPU time of followed threads that have ended. */
    int64_t retired[TOTAL_KINDS], ended_time;
    struct family *children, *ancestors[MAX_ANCESTORS];
    int ancestor_count;
    /* Code caches go near this address, so that the interpreter's data is within their reach. */
    uint64_t anchor;
};

extern struct process process;

/* context.c. The lock guards `process`, regions and signal handlers. It blocks signals. */
uint64_t lock(void);
void unlock(uint64_t mask);
uint64_t block_signals(void);
void set_signal_mask(uint64_t mask);
void notice_native_fork(void);
void note(enum total total, int64_t amount);
void tell_children(void);
void publish(struct context *context);
int64_t context_total(const struct context *context, enum total total);
void make_stale(struct context *context);
/* These need the lock. */
struct context *idle_context(uint32_t features);
struct context *acquire_context(long thread);
void release_context(struct context *context);
struct context *context_of(long thread);
void sum_totals(int64_t *totals);
void abandon_context(struct context *context);
void abandon_interrupted(struct context *context);
void become_child(long parent_thread);

/* regions.c */
const struct region *find_region(struct context *context, uint64_t pc);
void forget_code(uint64_t start, uint64_t size);
void forget_unwatched_changes(void);
/* These need the lock. */
bool read_regions(void);
void forget_patched_code(void);
const struct region *known_region(uint64_t pc);

/* translate.c */
void flush(struct context *context, uint32_t features);
bool has_room(const struct context *context, int share);
struct block *find_block(struct context *context, uint64_t pc, enum arrival arrival);
struct block *translate(struct context *context, const struct region *region, uint64_t pc,
                        enum arrival arrival, struct pending pending, uint16_t lent);
void link_exit(struct context *context, struct exit *exit, const struct block *target);
const struct mark *find_mark(const struct context *context, uint64_t host);

/* dispatch.c */
typedef uint64_t service(struct context *caller, void *argument);
void dispatch(struct context *context);
void settle(struct context *context, struct pending pending, int sign);
void drain(struct context *context);
void continue_translated(struct context *context);
void continue_natively(struct context *context);
void give_up(struct context *context, enum total reason);
bool is_wanted(void);
void on_request(struct registers *registers);
void on_hook(struct registers *registers);

/* syscalls.c */
void begin_syscall(struct context *context);
void finish_syscall(struct context *context);
/* Whether a followed thread with this id ended lately: the kernel may still list it. */
bool has_ended(long thread);

/* signals.c */
void on_signal(struct registers *registers);
long change_signal_action(const long *arguments);
void return_from_signal(struct context *context);
/* These need the lock. */
void wrap_signal_handlers(void);
void unwrap_signal_handlers(void);

/* counters.c */
service enable_counter, disable_counter;

/* strangers.c. It needs the lock. */
void watch_strangers(struct counter *counter, bool starting);

/* hooks.c */
const uint8_t *original_code(uint64_t pc);
bool has_hook(uint64_t start, uint64_t size);
void find_hooked_functions(void);
/* It needs the lock. */
void set_hooks(bool install);

/* ahead.c */
void log_translation(uint32_t features, const struct block *block);
