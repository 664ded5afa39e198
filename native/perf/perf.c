/* perf_event_open, and the loops over descriptors that would be counted if Python ran them. */
#include "api.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A group reads as these words, and then one for each event. */
enum { READ_COUNT, READ_ENABLED, READ_RUNNING, READ_HEADER };
enum { TIMES = 2, READ_ATTEMPTS = 10000 };
enum { MAX_KINDS = sizeof((struct perf_profile *)0)->encodings / sizeof(struct perf_encoding) };

struct perf_counter {
    /* Held while descriptors are in use: once closed, their numbers may name other files. */
    pthread_mutex_t lock;
    unsigned generation;
    bool closed;
    int tasks, kinds, events;
    int *descriptors;
    /* Totals at the last reset. The kernel's reset keeps times and exited threads' counts. */
    uint64_t origin[];
};

/* How many forks lie behind this process. It is cheaper to ask than getpid. */
static unsigned generation;
static pthread_key_t thread_end;
static __thread int thread_descriptors[MAX_KINDS];
static __thread int thread_kinds;

static void after_fork(void) {
    generation++;
    perf_thread_release();
}

static void at_thread_end(void *unused) {
    (void)unused;
    perf_thread_release();
}

__attribute__((constructor)) static void initialise(void) {
    pthread_atfork(NULL, NULL, after_fork);
    pthread_key_create(&thread_end, at_thread_end);
}

static struct perf_event_attr attr_of(const struct perf_encoding *encoding) {
    struct perf_event_attr attr;
    memset(&attr, 0, sizeof attr);
    attr.size = sizeof attr;
    attr.type = encoding->type;
    attr.config = encoding->config;
    attr.config1 = encoding->config1;
    attr.config2 = encoding->config2;
    attr.exclude_user = !!(encoding->exclude & PERF_EXCLUDE_USER);
    attr.exclude_kernel = !!(encoding->exclude & PERF_EXCLUDE_KERNEL);
    attr.exclude_hv = !!(encoding->exclude & PERF_EXCLUDE_HYPERVISOR);
    attr.exclude_idle = !!(encoding->exclude & PERF_EXCLUDE_IDLE);
    attr.exclude_host = !!(encoding->exclude & PERF_EXCLUDE_HOST);
    attr.exclude_guest = !!(encoding->exclude & PERF_EXCLUDE_GUEST);
    return attr;
}

size_t perf_attr_size(void) { return sizeof(struct perf_event_attr); }

struct perf_encoding perf_attr_encoding(const void *address) {
    const struct perf_event_attr *attr = address;
    uint32_t exclude = attr->exclude_user * PERF_EXCLUDE_USER |
                       attr->exclude_kernel * PERF_EXCLUDE_KERNEL |
                       attr->exclude_hv * PERF_EXCLUDE_HYPERVISOR |
                       attr->exclude_idle * PERF_EXCLUDE_IDLE |
                       attr->exclude_host * PERF_EXCLUDE_HOST |
                       attr->exclude_guest * PERF_EXCLUDE_GUEST;
    return (struct perf_encoding){attr->type, attr->config, attr->config1, attr->config2, exclude};
}

static int open_attr(struct perf_event_attr *attr, int pid, int cpu, int leader) {
    long descriptor = syscall(SYS_perf_event_open, attr, pid, cpu, leader, PERF_FLAG_FD_CLOEXEC);
    return descriptor < 0 ? -errno : (int)descriptor;
}

static int open_event(const struct perf_encoding *encoding, int pid, int cpu, int leader) {
    struct perf_event_attr attr = attr_of(encoding);
    /* Only leaders are ever switched: PERF_IOC_FLAG_GROUP can leave a sibling reading 0. */
    attr.disabled = leader < 0;
    attr.inherit = pid >= 0;
    attr.read_format =
        PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    return open_attr(&attr, pid, cpu, leader);
}

int perf_open_group(const struct perf_encoding *encodings, int events, int pid, int cpu,
                    int *descriptors) {
    for (int event = 0; event < events; event++) {
        descriptors[event] = open_event(&encodings[event], pid, cpu, event ? descriptors[0] : -1);
        if (descriptors[event] < 0)
            return event;
    }
    return events;
}

struct perf_counter *perf_counter_new(const int *descriptors, int tasks, int kinds, int events) {
    size_t origin_size = (events + TIMES) * sizeof(uint64_t);
    size_t descriptors_size = (size_t)tasks * kinds * events * sizeof(int);
    struct perf_counter *counter = calloc(1, sizeof *counter + origin_size + descriptors_size);
    if (!counter)
        return NULL;
    pthread_mutex_init(&counter->lock, NULL);
    counter->generation = generation;
    counter->tasks = tasks;
    counter->kinds = kinds;
    counter->events = events;
    counter->descriptors = memcpy(counter->origin + events + TIMES, descriptors, descriptors_size);
    return counter;
}

static int group_count(const struct perf_counter *counter) {
    return counter->tasks * counter->kinds;
}

static int leader_of(const struct perf_counter *counter, int group) {
    return counter->descriptors[group * counter->events];
}

/* A child shares its parent's descriptors, so what it did with them would happen to both. */
static bool inherited(const struct perf_counter *counter) {
    return counter->generation != generation;
}

static int acquire(struct perf_counter *counter) {
    if (inherited(counter))
        return -EPERM;
    pthread_mutex_lock(&counter->lock);
    if (!counter->closed)
        return 0;
    pthread_mutex_unlock(&counter->lock);
    return -EBADF;
}

static int release(struct perf_counter *counter, int status) {
    pthread_mutex_unlock(&counter->lock);
    return status;
}

int perf_enable(struct perf_counter *counter) {
    int status = acquire(counter);
    if (status)
        return status;
    for (int group = 0; group < group_count(counter); group++)
        if (ioctl(leader_of(counter, group), PERF_EVENT_IOC_ENABLE, 0))
            status = -errno;
    return release(counter, status);
}

/* In reverse, so that the last group is enabled only while all the others are. */
static int disable_groups(struct perf_counter *counter) {
    int status = 0;
    for (int group = group_count(counter); group-- > 0;)
        if (ioctl(leader_of(counter, group), PERF_EVENT_IOC_DISABLE, 0))
            status = -errno;
    return status;
}

int perf_disable(struct perf_counter *counter) {
    /* A child that leaves the measured block has no count of its own to stop. */
    if (inherited(counter))
        return 0;
    int status = acquire(counter);
    return status ? status : release(counter, disable_groups(counter));
}

static int read_group(int leader, uint64_t *words, size_t size) {
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        ssize_t got = read(leader, words, size);
        if (got >= 0)
            return (size_t)got == size ? 0 : -EIO;
        if (errno != ECHILD)
            break;
        /* A starting or ending child holds only a part of the group, for a moment. */
        sched_yield();
    }
    return -errno;
}

static int add_up(const struct perf_counter *counter, uint64_t *totals) {
    int events = counter->events;
    uint64_t words[READ_HEADER + events];
    memset(totals, 0, (events + TIMES) * sizeof *totals);
    for (int group = 0; group < group_count(counter); group++) {
        int status = read_group(leader_of(counter, group), words, sizeof words);
        if (status)
            return status;
        for (int event = 0; event < events; event++)
            totals[event] += words[READ_HEADER + event];
        /* A task's groups are enabled together, and take turns as it moves between cores. */
        if (group % counter->kinds == counter->kinds - 1)
            totals[events] += words[READ_ENABLED];
        totals[events + 1] += words[READ_RUNNING];
    }
    return 0;
}

int perf_read(struct perf_counter *counter, uint64_t *totals) {
    int status = acquire(counter);
    if (status)
        return status;
    status = add_up(counter, totals);
    for (int index = 0; index < counter->events + TIMES; index++)
        totals[index] -= counter->origin[index];
    return release(counter, status);
}

int perf_reset(struct perf_counter *counter) {
    int status = acquire(counter);
    if (status)
        return status;
    uint64_t totals[counter->events + TIMES];
    status = add_up(counter, totals);
    if (!status)
        memcpy(counter->origin, totals, sizeof totals);
    return release(counter, status);
}

int perf_duplicate(struct perf_counter *counter) {
    int status = acquire(counter);
    if (status)
        return status;
    int copy = fcntl(leader_of(counter, group_count(counter) - 1), F_DUPFD_CLOEXEC, 0);
    return release(counter, copy < 0 ? -errno : copy);
}

static void close_descriptors(struct perf_counter *counter) {
    if (!counter->closed)
        for (int index = group_count(counter) * counter->events; index-- > 0;)
            close(counter->descriptors[index]);
    counter->closed = true;
}

void perf_close(struct perf_counter *counter) {
    if (inherited(counter)) {
        close_descriptors(counter);
    } else if (!acquire(counter)) {
        /* A duplicate, or a child's copy, would keep the events on the PMU. */
        disable_groups(counter);
        close_descriptors(counter);
        release(counter, 0);
    }
}

void perf_counter_free(struct perf_counter *counter) {
    perf_close(counter);
    free(counter);
}

static void open_thread(const struct perf_profile *profile) {
    for (thread_kinds = 0; thread_kinds < profile->kinds; thread_kinds++) {
        struct perf_event_attr attr = attr_of(&profile->encodings[thread_kinds]);
        /* Never multiplexed: if the PMU is short of room, the checked counter reports it. */
        attr.pinned = 1;
        thread_descriptors[thread_kinds] = open_attr(&attr, 0, -1, -1);
    }
    pthread_setspecific(thread_end, &thread_end);
}

uint64_t perf_thread_total(void *profile) {
    int saved_errno = errno;
    if (!thread_kinds)
        open_thread(profile);
    uint64_t total = 0, value;
    for (int kind = 0; kind < thread_kinds; kind++)
        if (read(thread_descriptors[kind], &value, sizeof value) == sizeof value)
            total += value;
    errno = saved_errno;
    return total;
}

void perf_thread_release(void) {
    while (thread_kinds)
        close(thread_descriptors[--thread_kinds]);
}
