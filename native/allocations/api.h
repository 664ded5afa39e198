/* Counts what goes through Python's allocator, in all three of its domains. */
#pragma once
#include <stdint.h>

/* The Python function that was running. */
struct site {
    struct site *older, *same_hash;
    /* The addresses of two strings. Keeping the code itself alive would raise the peak. */
    uintptr_t filename, name;
    uint64_t count, bytes;
};

struct allocations {
    uint64_t count, bytes, peak;
    /* Valid until the next reset. */
    struct site *sites;
    /* There was no memory to remember a block in, so `peak` is not to be trusted. */
    int peak_lost;
    /* Somebody took the wrapper out of the allocator while the tally was enabled. */
    int bypassed;
};

struct tally;

/* NULL if there is no memory. It starts disabled. */
struct tally *tally_open(void);
void tally_close(struct tally *tally);
void tally_switch(struct tally *tally, int enabled);
void tally_reset(struct tally *tally);
struct allocations tally_read(struct tally *tally);

/* Append a site's file name and then its function's name to a Python list. */
void site_append_names(const struct site *site, uintptr_t list);

/* The native ids of the threads whose allocations are not counted. */
void leave_out_threads(const int *ids, int count);
