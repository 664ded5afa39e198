/* What Python sees of the emulated engine. docs/emulated-engine.md explains the design. */
#pragma once
#include <stdint.h>

/* Running totals. Mishaps are totals too, so that a counter sees those of its enabled periods. */
enum total {
    TOTAL_INSTRUCTIONS,
    TOTAL_BRANCHES,
    TOTAL_LOADS,
    TOTAL_STORES,
    TOTAL_LOAD_MISSES,
    TOTAL_STORE_MISSES,
    TOTAL_FETCH_MISSES,
    TOTAL_LAST_LEVEL_MISSES,
    TOTAL_BRANCH_MISSES,
    TOTAL_STRING_BYTES,
    TOTAL_EXECS,
    TOTAL_RUNNING_CHILDREN,
    LOST_TO_INSTRUCTION,
    LOST_TO_MAPPING,
    LOST_TO_RSEQ,
    LOST_TO_MEMORY,
    LOST_TO_SIGNAL,
    LOST_TO_CLONE,
    LOST_TO_BUSY_THREAD,
    LOST_TO_THREAD_LIST,
    TOTAL_KINDS
};

/* What translated code does. Each of the first four keeps the total in the same position. */
enum feature {
    COUNT_INSTRUCTIONS = 1,
    COUNT_BRANCHES = 2,
    COUNT_LOADS = 4,
    COUNT_STORES = 8,
    MODEL_CACHES = 16,
    TELL_STORES_APART = 32,
    MODEL_BRANCHES = 64,
    PROFILE_BLOCKS = 128
};

enum { MAX_STRANGERS = 1024 };

/* A thread that is not followed, and the nanoseconds of CPU time that it has used. */
struct stranger {
    int64_t thread, worked, clock;
};

struct counter {
    uint32_t features;
    _Bool open, enabled;
    /* As of the last switch or read. */
    int64_t totals[TOTAL_KINDS], time_enabled;
    int64_t last_totals[TOTAL_KINDS], last_time, last_unfollowed_time;
    int stranger_count;
    struct stranger strangers[MAX_STRANGERS];
};

struct profile {
    uint64_t capacity, length;
    uint64_t *pairs;
};

/* Adds `bind_switch` to the module: cffi's own calls would give up the GIL. */
int emulator_add_switch(const char *module);
void emulator_open(struct counter *counter);
void emulator_read(struct counter *counter);
void emulator_reset(struct counter *counter);
void emulator_close(struct counter *counter);
void emulator_read_profile(struct profile *profile);
uint64_t emulator_thread_instructions(void *unused);
/* Follows the threads and forks that this process starts from now on. */
void emulator_prepare(uint32_t features);
/* The instructions that other threads have run, or -1 while one of them is running. */
int64_t emulator_others_at_rest(void);
void emulator_share_translations(void);
void emulator_translate_ahead(void);
/* Counts a known loop in a child. Gives 0, a LOST_TO_ total, 1 for a wrong count or -signal. */
int emulator_self_test(void);
