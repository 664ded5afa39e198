/* Counts what goes through Python's allocator, in all three of its domains. */
#pragma once
#include <stdint.h>

struct allocations {
    uint64_t count, bytes, peak;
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
