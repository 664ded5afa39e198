/* Per-file accounting of the I/O that a process does through libc. */
#pragma once
#include <stdint.h>

enum { BUCKET_COUNT = 14 };

struct calls {
    uint64_t calls, nanoseconds;
};

struct transfers {
    uint64_t calls, nanoseconds, bytes, smallest, largest, slowest_nanoseconds;
    uint64_t histogram[BUCKET_COUNT];
};

struct activity {
    struct transfers read, write;
    struct calls other, errors;
};

struct descriptor {
    struct descriptor *older;
    int number;
    struct activity activity;
};

struct file {
    struct file *older, *same_hash;
    const char *name;
    uint64_t device, opens;
    struct descriptor *descriptors;
    /* Calls by path, and those on descriptors past the ones that are kept apart. */
    struct activity rest;
};

/* The figures of /proc/self/io. */
struct totals {
    int64_t reads, read_bytes, writes, write_bytes;
};

struct ledger;

/* NULL if too many are open, or there is no memory. It starts disabled. */
struct ledger *ledger_open(void);
void ledger_close(struct ledger *ledger);
void ledger_switch(struct ledger *ledger, int enabled);
void ledger_reset(struct ledger *ledger);

/* The newest file. The list stays valid until the next reset. */
struct file *ledger_files(struct ledger *ledger);

/* What the kernel counted while the ledger was enabled, and the hooks did not see. */
struct totals ledger_unattributed(struct ledger *ledger);

/* Route the calls of every library loaded so far through the hooks. They stay for good. */
void hook_libraries(void);

/* The native ids of the threads whose calls are not counted. */
void leave_out_threads(const int *ids, int count);
