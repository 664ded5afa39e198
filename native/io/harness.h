/* Our own threads, such as a sampler, whose work is left out. The allocations extension has a
   list of its own from this file too. */
#pragma once
#include <stdbool.h>

enum { MOST_HARNESS_THREADS = 64 };

static int harness_threads[MOST_HARNESS_THREADS], harness_thread_count;

static inline void set_harness_threads(const int *ids, int count)
{
    count = count < MOST_HARNESS_THREADS ? count : MOST_HARNESS_THREADS;
    for (int index = 0; index < count; index++)
        harness_threads[index] = ids[index];
    harness_thread_count = count;
}

static inline bool is_harness_thread(int id)
{
    for (int index = 0; index < harness_thread_count; index++)
        if (harness_threads[index] == id)
            return true;
    return false;
}
