/* The kernel's perf events: opening a group, and switching and reading many as a single counter. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum perf_exclude {
    PERF_EXCLUDE_USER = 1,
    PERF_EXCLUDE_KERNEL = 2,
    PERF_EXCLUDE_HYPERVISOR = 4,
    PERF_EXCLUDE_IDLE = 8,
    PERF_EXCLUDE_HOST = 16,
    PERF_EXCLUDE_GUEST = 32
};

struct perf_encoding {
    uint32_t type;
    uint64_t config;
    uint64_t config1;
    uint64_t config2;
    uint32_t exclude;
};

/* Opens a disabled group, and stops at the first event that is refused: that one's descriptor is
 * a negated errno. Gives the number that opened. */
int perf_open_group(const struct perf_encoding *encodings, int events, int pid, int cpu,
                    int *descriptors);

/* The size of the kernel's struct perf_event_attr, and the encoding held in one. */
size_t perf_attr_size(void);
struct perf_encoding perf_attr_encoding(const void *attr);

/* A counter owns descriptors laid out as [task][kind of core][event], leaders first.
 * A failure is a negated errno: -EBADF once closed, and -EPERM in a child of its process. */
struct perf_counter;
struct perf_counter *perf_counter_new(const int *descriptors, int tasks, int kinds, int events);
int perf_enable(struct perf_counter *counter);
int perf_disable(struct perf_counter *counter);
int perf_reset(struct perf_counter *counter);
/* Fills `totals` with each event's count, then the times enabled and running. */
int perf_read(struct perf_counter *counter, uint64_t *totals);
/* A duplicate descriptor of the last task's group. */
int perf_duplicate(struct perf_counter *counter);
void perf_close(struct perf_counter *counter);
void perf_counter_free(struct perf_counter *counter);

/* What to count for a profiler: one encoding for each kind of core. */
struct perf_profile {
    int kinds;
    struct perf_encoding encodings[8];
};

/* The calling thread's own running total. Its first call opens the thread's descriptors. */
uint64_t perf_thread_total(void *profile);
/* Closes them, as the end of the thread does. */
void perf_thread_release(void);
