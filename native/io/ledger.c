/* Keeps the accounts. Hooks run in any thread and in signal handlers, so nothing here takes a
   lock or calls malloc: records come from one mapping, and are only ever added. */
#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api.h"
#include "harness.h"
#include "naming.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_SEQ_CST)
#define REPLACE(place, expected, value) \
    __atomic_compare_exchange_n(&(place), &(expected), value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define PUSH(head, item, link) \
    for ((item)->link = LOAD(head); !REPLACE(head, (item)->link, item);)

#define KIB(n) ((uint64_t)(n) << 10)
#define MIB(n) ((uint64_t)(n) << 20)
#define GIB(n) ((uint64_t)(n) << 30)
#define TIB(n) ((uint64_t)(n) << 40)

static const uint64_t BUCKET_BOUNDS[BUCKET_COUNT] = {
    KIB(1),  KIB(8),   KIB(32), KIB(128), KIB(256), KIB(512), MIB(1),
    MIB(10), MIB(100), GIB(1),  GIB(10),  GIB(100), TIB(1),   TIB(10),
};

enum { KNOWN_NUMBERS = 1 << 16, HASH_SLOTS = 1 << 14, DESCRIPTORS_PER_FILE = 100 };

/* All zero when empty. Only the pages that are touched take memory. */
struct book {
    struct totals unattributed, at_enable;
    struct file *files;
    /* Takes what there is no room to tell apart. */
    struct file overflow;
    size_t used;
    struct file *by_hash[HASH_SLOTS];
    struct activity *by_number[KNOWN_NUMBERS];
    uint64_t room[MIB(128) / sizeof(uint64_t)];
};

struct ledger {
    /* Never unmapped, since another thread may be about to look at it. */
    struct book *book;
    int taken, enabled;
    /* Hooks that are writing in the book, which a reset must wait for. */
    int writers;
    unsigned resets;
};

static struct ledger ledgers[MOST_LEDGERS];
static int enabled_ledgers;

#define EACH_LEDGER(ledger) \
    for (struct ledger *ledger = ledgers; ledger < ledgers + MOST_LEDGERS; ledger++)

static bool begin_writing(struct ledger *ledger)
{
    if (!LOAD(ledger->enabled))
        return false;
    ADD(ledger->writers, 1);
    if (LOAD(ledger->enabled))
        return true;
    ADD(ledger->writers, -1);
    return false;
}

static void end_writing(struct ledger *ledger)
{
    ADD(ledger->writers, -1);
}

static void *take_room(struct book *book, size_t size)
{
    size_t words = (size + sizeof *book->room - 1) / sizeof *book->room;
    size_t start = ADD(book->used, words);
    return start + words <= sizeof book->room / sizeof *book->room ? book->room + start : NULL;
}

/* Two threads may both add a name. Python adds such twins up. */
static struct file *find_file(struct book *book, const char *name)
{
    unsigned hash = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + (unsigned char)*letter;
    struct file **slot = &book->by_hash[hash % HASH_SLOTS];
    for (struct file *file = LOAD(*slot); file; file = file->same_hash)
        if (strcmp(file->name, name) == 0)
            return file;
    struct file *file = take_room(book, sizeof *file + strlen(name) + 1);
    if (!file)
        return &book->overflow;
    file->name = strcpy((char *)(file + 1), name);
    PUSH(*slot, file, same_hash);
    PUSH(book->files, file, older);
    return file;
}

/* Not inlined, to keep the buffer for the name off the stack of the usual path. */
__attribute__((noinline)) static struct activity *add_descriptor(struct book *book, int fd)
{
    char name[PATH_MAX];
    uint64_t device = name_descriptor(fd, name);
    struct file *file = find_file(book, name);
    file->device = device;
    if (fd < 0 || fd >= KNOWN_NUMBERS || fcntl(fd, F_GETFD) < 0)
        return &file->rest;
    struct activity *activity = &file->rest;
    struct descriptor *descriptor;
    if (ADD(file->opens, 1) < DESCRIPTORS_PER_FILE
        && (descriptor = take_room(book, sizeof *descriptor))) {
        descriptor->number = fd;
        PUSH(file->descriptors, descriptor, older);
        activity = &descriptor->activity;
    }
    STORE(book->by_number[fd], activity);
    return activity;
}

static struct activity *find_descriptor(struct book *book, int fd)
{
    struct activity *known = fd >= 0 && fd < KNOWN_NUMBERS ? LOAD(book->by_number[fd]) : NULL;
    return known ? known : add_descriptor(book, fd);
}

static void raise_to(uint64_t *place, uint64_t value)
{
    for (uint64_t seen = LOAD(*place); value > seen && !REPLACE(*place, seen, value);)
        ;
}

static void count_transfer(struct transfers *transfers, struct outcome outcome)
{
    int bucket = 0;
    while (bucket < BUCKET_COUNT - 1 && outcome.bytes > BUCKET_BOUNDS[bucket])
        bucket++;
    ADD(transfers->histogram[bucket], 1);
    ADD(transfers->calls, 1);
    ADD(transfers->bytes, outcome.bytes);
    ADD(transfers->nanoseconds, outcome.nanoseconds);
    raise_to(&transfers->largest, outcome.bytes);
    raise_to(&transfers->slowest_nanoseconds, outcome.nanoseconds);
    uint64_t seen = LOAD(transfers->smallest);
    while (outcome.bytes && (!seen || outcome.bytes < seen)
           && !REPLACE(transfers->smallest, seen, outcome.bytes))
        ;
}

static void count(struct activity *activity, enum direction direction, struct outcome outcome)
{
    if (outcome.error || direction == NEITHER) {
        struct calls *calls = outcome.error ? &activity->errors : &activity->other;
        ADD(calls->calls, 1);
        ADD(calls->nanoseconds, outcome.nanoseconds);
    } else {
        count_transfer(direction == READING ? &activity->read : &activity->write, outcome);
    }
}

static void take_off_totals(struct book *book, enum direction direction, uint64_t bytes)
{
    struct totals *totals = &book->unattributed;
    ADD(*(direction == READING ? &totals->reads : &totals->writes), -1);
    ADD(*(direction == READING ? &totals->read_bytes : &totals->write_bytes), -(int64_t)bytes);
}

/* The id is not cached, because a thread-local variable's first use may call malloc. */
static bool in_harness(void)
{
    return harness_thread_count && is_harness_thread(syscall(SYS_gettid));
}

bool any_ledger_enabled(void)
{
    return LOAD(enabled_ledgers) > 0;
}

void record_descriptor(int fd, enum direction direction, bool in_totals, struct outcome outcome)
{
    EACH_LEDGER(ledger) {
        if (!begin_writing(ledger))
            continue;
        if (!in_harness())
            count(find_descriptor(ledger->book, fd), direction, outcome);
        /* The kernel counts a failure too, unless it never got as far as the file. */
        if (in_totals && outcome.error != EBADF)
            take_off_totals(ledger->book, direction, outcome.bytes);
        end_writing(ledger);
    }
}

void record_path(int folder, const char *path, struct outcome outcome)
{
    if (in_harness())
        return;
    char name[PATH_MAX] = NAMELESS;
    if (path && outcome.error != EFAULT)
        name_path(folder, path, name);
    EACH_LEDGER(ledger) {
        if (!begin_writing(ledger))
            continue;
        count(&find_file(ledger->book, name)->rest, NEITHER, outcome);
        end_writing(ledger);
    }
}

void begin_closing(int fd, struct closing *closing)
{
    *closing = (struct closing){0};
    EACH_LEDGER(ledger) {
        if (!begin_writing(ledger))
            continue;
        if (!in_harness())
            closing->activity[ledger - ledgers] = find_descriptor(ledger->book, fd);
        closing->resets[ledger - ledgers] = ledger->resets;
        end_writing(ledger);
    }
    forget_descriptors(fd, fd);
}

void record_closing(const struct closing *closing, struct outcome outcome)
{
    EACH_LEDGER(ledger) {
        struct activity *activity = closing->activity[ledger - ledgers];
        if (!activity || !begin_writing(ledger))
            continue;
        if (closing->resets[ledger - ledgers] == ledger->resets)
            count(activity, NEITHER, outcome);
        end_writing(ledger);
    }
}

void forget_descriptors(unsigned first, unsigned last)
{
    EACH_LEDGER(ledger) {
        struct book *book = LOAD(ledger->taken) ? LOAD(ledger->book) : NULL;
        for (unsigned fd = first; book && fd <= last && fd < KNOWN_NUMBERS; fd++)
            if (LOAD(book->by_number[fd]))
                STORE(book->by_number[fd], NULL);
    }
}

/* All zero where the kernel keeps none. They include the read that fetches them. */
static struct totals kernel_totals(void)
{
    struct totals totals = {0};
    char text[256] = "";
    int fd = open("/proc/self/io", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return totals;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    if (length <= 0)
        return totals;
    sscanf(text, "rchar: %" SCNd64 " wchar: %" SCNd64 " syscr: %" SCNd64 " syscw: %" SCNd64,
           &totals.read_bytes, &totals.write_bytes, &totals.reads, &totals.writes);
    totals.reads += 1;
    totals.read_bytes += length;
    EACH_LEDGER(ledger)
        if (LOAD(ledger->enabled))
            take_off_totals(ledger->book, READING, length);
    return totals;
}

struct totals ledger_unattributed(struct ledger *ledger)
{
    struct totals now = LOAD(ledger->enabled) ? kernel_totals() : (struct totals){0};
    struct totals missed = ledger->book->unattributed, start = ledger->book->at_enable;
    if (now.reads && start.reads) {
        missed.reads += now.reads - start.reads;
        missed.read_bytes += now.read_bytes - start.read_bytes;
        missed.writes += now.writes - start.writes;
        missed.write_bytes += now.write_bytes - start.write_bytes;
    }
    return missed;
}

static void wait_for_writers(struct ledger *ledger)
{
    while (LOAD(ledger->writers))
        sched_yield();
}

void ledger_switch(struct ledger *ledger, int enabled)
{
    if (enabled == LOAD(ledger->enabled))
        return;
    if (enabled) {
        hook_libraries();
        ledger->book->at_enable = kernel_totals();
        STORE(ledger->enabled, 1);
    } else {
        struct totals missed = ledger_unattributed(ledger);
        STORE(ledger->enabled, 0);
        wait_for_writers(ledger);
        ledger->book->unattributed = missed;
    }
    ADD(enabled_ledgers, enabled ? 1 : -1);
}

void ledger_reset(struct ledger *ledger)
{
    int enabled = LOAD(ledger->enabled);
    ledger_switch(ledger, 0);
    struct book *book = ledger->book;
    if (madvise(book, sizeof *book, MADV_DONTNEED) != 0) /* Locked memory cannot be dropped. */
        memset(book, 0, sizeof *book);
    book->overflow.name = NAMELESS;
    book->files = &book->overflow;
    ledger->resets++;
    ledger_switch(ledger, enabled);
}

/* A child has none of the other threads, and the kernel starts its totals from zero. */
static void after_fork(void)
{
    EACH_LEDGER(ledger) {
        ledger->writers = 0;
        if (ledger->book)
            ledger->book->at_enable = (struct totals){0};
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}

struct ledger *ledger_open(void)
{
    EACH_LEDGER(ledger) {
        int free = 0;
        if (!REPLACE(ledger->taken, free, 1))
            continue;
        if (!ledger->book) {
            void *book = mmap(NULL, sizeof *ledger->book, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
            if (book == MAP_FAILED) {
                STORE(ledger->taken, 0);
                return NULL;
            }
            STORE(ledger->book, book);
        }
        ledger_reset(ledger);
        return ledger;
    }
    return NULL;
}

void ledger_close(struct ledger *ledger)
{
    ledger_switch(ledger, 0);
    ledger_reset(ledger);
    STORE(ledger->taken, 0);
}

struct file *ledger_files(struct ledger *ledger)
{
    return LOAD(ledger->book->files);
}

void leave_out_threads(const int *ids, int count)
{
    set_harness_threads(ids, count);
}
