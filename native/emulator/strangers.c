/* Notices work by threads that are not followed, from their CPU clocks. */
#include "emulator.h"

/* glibc 2.32 and later clear this when a second thread is first started. */
extern char __libc_single_threaded __attribute__((weak));

enum { GONE = -1 };

struct directory_entry {
    uint64_t inode, offset;
    uint16_t length;
    uint8_t type;
    char name[];
};

/* The clock id that pthread_getcpuclockid would give. */
static int64_t thread_time(long thread) { return read_clock(~(unsigned)thread << 3 | 6); }

/* An upper bound on the time of strangers, which is all there is to know of one that has ended. */
static int64_t unfollowed_time(void) {
    long self = KERNEL(SYS_gettid);
    int64_t followed = process.ended_time + thread_time(self);
    for (struct context *context = process.contexts; context; context = context->next)
        if (context->thread && context->thread != self && !context->suspended)
            followed += thread_time(context->thread);
    return read_clock(CLOCK_PROCESS_CPUTIME_ID) - followed;
}

static void start_watching(struct counter *counter, long thread) {
    int i = 0;
    while (i < counter->stranger_count && counter->strangers[i].thread != thread) i++;
    if (i == MAX_STRANGERS) return (void)counter->totals[LOST_TO_THREAD_LIST]++;
    if (i == counter->stranger_count)
        counter->strangers[counter->stranger_count++] = (struct stranger){.thread = thread};
    counter->strangers[i].clock = thread_time(thread);
}

static void find_strangers(struct counter *counter) {
    static char entries[4096] __attribute__((aligned(8)));
    for (int i = 0; i < counter->stranger_count; i++) counter->strangers[i].clock = GONE;
    if (&__libc_single_threaded && __libc_single_threaded) return;
    long directory = open_to_read("/proc/self/task"), self = KERNEL(SYS_gettid), size;
    if (failed(directory)) return (void)counter->totals[LOST_TO_THREAD_LIST]++;
    while ((size = KERNEL(SYS_getdents64, directory, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size;) {
            struct directory_entry *entry = (struct directory_entry *)(entries + at);
            at += entry->length;
            long thread = 0;
            for (char *digit = entry->name; *digit >= '0'; digit++)
                thread = thread * 10 + *digit - '0';
            if (thread && thread != self && !context_of(thread) && !has_ended(thread))
                start_watching(counter, thread);
        }
    }
    KERNEL(SYS_close, directory);
}

void watch_strangers(struct counter *counter, bool starting) {
    if (starting) find_strangers(counter);
    if (!counter->stranger_count) return;
    int64_t unfollowed = unfollowed_time(),
            unexplained = unfollowed - counter->last_unfollowed_time;
    counter->last_unfollowed_time = unfollowed;
    struct stranger *ended = NULL;
    for (int i = 0; !starting && i < counter->stranger_count; i++) {
        struct stranger *stranger = &counter->strangers[i];
        if (stranger->clock == GONE) continue;
        int64_t now = thread_time(stranger->thread),
                worked = now == GONE ? 0 : now - stranger->clock;
        if (now == GONE) ended = stranger;
        stranger->worked += worked;
        stranger->clock = now;
        unexplained -= worked;
    }
    if (ended && unexplained > 0) ended->worked += unexplained;
}
