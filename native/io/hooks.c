/* A wrapper for each I/O function of libc, made from one table of what its arguments mean. */
#include "hooks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "api.h"
#include "ledger.h"

#ifndef CLOSE_RANGE_CLOEXEC
#define CLOSE_RANGE_CLOEXEC (1U << 2)
#endif

enum action {
    READS,         /* from `subject` */
    WRITES,        /* to `subject` */
    COPIES,        /* from `subject` to `second` */
    TOUCHES,       /* `subject`, and moves no data */
    OPENS,         /* the descriptor that it returns */
    OPENS_PAIR,    /* into the array `second` */
    DUPLICATES,    /* `subject`, or accepts on it, and returns a new descriptor */
    CONTROLS,      /* fcntl, which may duplicate */
    CLOSES,        /* `subject` */
    CLOSES_RANGE,  /* close_range */
    CLOSES_FROM,   /* closefrom */
};

/* How the file is given. AT is a folder's descriptor and then a path. */
enum form { NONE, FD, PATH, AT, STREAM, FOLDER };

enum returns { INT, LONG, NEW_STREAM, NEW_FOLDER };

struct meaning {
    enum action action;
    enum form form;
    int subject, second;
    enum returns returns;
    /* Socket calls and splice are absent from /proc/self/io. */
    bool not_in_totals;
};

#define READER(...) READS, FD, .returns = LONG, __VA_ARGS__
#define WRITER(...) WRITES, FD, .returns = LONG, __VA_ARGS__
#define COPIER(from, to, ...) COPIES, FD, from, to, LONG, __VA_ARGS__
#define UNCOUNTED .not_in_totals = true

/* The __x*stat* functions are what wheels built for an old glibc call. The _IO_file_* ones are
   the system calls of glibc's stdio, which it makes through a table. */
#define FUNCTIONS(X) \
    X(read, READER()) X(readv, READER()) X(__read_chk, READER()) \
    X(pread, READER()) X(pread64, READER()) X(__pread_chk, READER()) X(__pread64_chk, READER()) \
    X(preadv, READER()) X(preadv64, READER()) X(preadv2, READER()) X(preadv64v2, READER()) \
    X(recv, READER(UNCOUNTED)) X(__recv_chk, READER(UNCOUNTED)) X(recvmsg, READER(UNCOUNTED)) \
    X(recvfrom, READER(UNCOUNTED)) X(__recvfrom_chk, READER(UNCOUNTED)) \
    X(write, WRITER()) X(writev, WRITER()) X(pwrite, WRITER()) X(pwrite64, WRITER()) \
    X(pwritev, WRITER()) X(pwritev64, WRITER()) X(pwritev2, WRITER()) X(pwritev64v2, WRITER()) \
    X(send, WRITER(UNCOUNTED)) X(sendto, WRITER(UNCOUNTED)) X(sendmsg, WRITER(UNCOUNTED)) \
    X(sendfile, COPIER(1, 0)) X(sendfile64, COPIER(1, 0)) X(copy_file_range, COPIER(0, 2)) \
    X(splice, COPIER(0, 2, UNCOUNTED)) \
    X(open, OPENS, PATH) X(open64, OPENS, PATH) X(__open_2, OPENS, PATH) \
    X(__open64_2, OPENS, PATH) X(creat, OPENS, PATH) X(creat64, OPENS, PATH) \
    X(openat, OPENS, AT) X(openat64, OPENS, AT) X(__openat_2, OPENS, AT) \
    X(__openat64_2, OPENS, AT) X(opendir, OPENS, PATH, .returns = NEW_FOLDER) \
    X(fopen, OPENS, PATH, .returns = NEW_STREAM) X(fopen64, OPENS, PATH, .returns = NEW_STREAM) \
    X(socket, OPENS, NONE) X(socketpair, OPENS_PAIR, NONE, .second = 3) \
    X(pipe, OPENS_PAIR, NONE) X(pipe2, OPENS_PAIR, NONE) \
    X(dup, DUPLICATES, FD) X(dup2, DUPLICATES, FD) X(dup3, DUPLICATES, FD) \
    X(accept, DUPLICATES, FD) X(accept4, DUPLICATES, FD) \
    X(fcntl, CONTROLS, FD) X(fcntl64, CONTROLS, FD) \
    X(close, CLOSES, FD) X(closedir, CLOSES, FOLDER) \
    X(close_range, CLOSES_RANGE, NONE) X(closefrom, CLOSES_FROM, NONE) \
    X(lseek, TOUCHES, FD, .returns = LONG) X(lseek64, TOUCHES, FD, .returns = LONG) \
    X(fsync, TOUCHES, FD) X(fdatasync, TOUCHES, FD) X(flock, TOUCHES, FD) X(ioctl, TOUCHES, FD) \
    X(ftruncate, TOUCHES, FD) X(ftruncate64, TOUCHES, FD) X(fchmod, TOUCHES, FD) \
    X(fchown, TOUCHES, FD) X(connect, TOUCHES, FD) X(shutdown, TOUCHES, FD) \
    X(fstat, TOUCHES, FD) X(fstat64, TOUCHES, FD) \
    X(__fxstat, TOUCHES, FD, .subject = 1) X(__fxstat64, TOUCHES, FD, .subject = 1) \
    X(stat, TOUCHES, PATH) X(stat64, TOUCHES, PATH) \
    X(__xstat, TOUCHES, PATH, .subject = 1) X(__xstat64, TOUCHES, PATH, .subject = 1) \
    X(lstat, TOUCHES, PATH) X(lstat64, TOUCHES, PATH) \
    X(__lxstat, TOUCHES, PATH, .subject = 1) X(__lxstat64, TOUCHES, PATH, .subject = 1) \
    X(fstatat, TOUCHES, AT) X(fstatat64, TOUCHES, AT) X(statx, TOUCHES, AT) \
    X(__fxstatat, TOUCHES, AT, .subject = 1) X(__fxstatat64, TOUCHES, AT, .subject = 1) \
    X(access, TOUCHES, PATH) X(faccessat, TOUCHES, AT) \
    X(unlink, TOUCHES, PATH) X(unlinkat, TOUCHES, AT) X(rmdir, TOUCHES, PATH) \
    X(mkdir, TOUCHES, PATH) X(mkdirat, TOUCHES, AT) \
    X(rename, TOUCHES, PATH) X(renameat, TOUCHES, AT) \
    X(chmod, TOUCHES, PATH) X(fchmodat, TOUCHES, AT) \
    X(truncate, TOUCHES, PATH) X(truncate64, TOUCHES, PATH) \
    X(readlink, TOUCHES, PATH, .returns = LONG) X(readlinkat, TOUCHES, AT, .returns = LONG) \
    X(_IO_file_read, READS, STREAM, .returns = LONG) \
    X(_IO_file_write, WRITES, STREAM, .returns = LONG) \
    X(_IO_file_seek, TOUCHES, STREAM, .returns = LONG) X(_IO_file_stat, TOUCHES, STREAM) \
    X(_IO_file_close, CLOSES, STREAM)

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static int descriptor_of(enum form form, long argument)
{
    if (form == STREAM || form == FOLDER)
        return !argument ? -1 : form == STREAM ? fileno((FILE *)argument) : dirfd((DIR *)argument);
    return form == FD ? (int)argument : -1;
}

/* The size or the descriptor that a call returned; negative if it failed. */
static long number_returned(enum returns returns, long result)
{
    if (returns == NEW_STREAM || returns == NEW_FOLDER)
        return descriptor_of(returns == NEW_STREAM ? STREAM : FOLDER, result);
    return returns == INT ? (int)result : result;
}

static void record_other(const struct meaning *meaning, const long *subject, struct outcome outcome)
{
    if (meaning->form == PATH)
        record_path(AT_FDCWD, (const char *)subject[0], outcome);
    else if (meaning->form == AT)
        record_path(subject[0], (const char *)subject[1], outcome);
    else
        record_descriptor(descriptor_of(meaning->form, *subject), NEITHER, false, outcome);
}

/* Needed while disabled too, or a number would keep the name of its earlier file. */
static void forget_reused(const struct meaning *meaning, const long *arguments, long number)
{
    enum action action = meaning->action;
    int command = arguments[1];
    if (action == CLOSES_FROM)
        forget_descriptors((int)arguments[0] < 0 ? 0 : arguments[0], -1);
    else if (number < 0)
        return;
    else if (action == CLOSES_RANGE && !(arguments[2] & CLOSE_RANGE_CLOEXEC))
        forget_descriptors(arguments[0], arguments[1]);
    else if (action == OPENS || action == DUPLICATES
             || (action == CONTROLS && (command == F_DUPFD || command == F_DUPFD_CLOEXEC)))
        forget_descriptors(number, number);
    else if (action == OPENS_PAIR)
        for (const int *pair = (int *)arguments[meaning->second], *fd = pair; fd < pair + 2; fd++)
            forget_descriptors(*fd, *fd);
}

static void record(const struct meaning *meaning, const long *arguments, long number,
                   struct outcome outcome)
{
    enum action action = meaning->action;
    const long *subject = arguments + meaning->subject;
    if (action == READS || action == WRITES || action == COPIES) {
        bool in_totals = !meaning->not_in_totals;
        outcome.bytes = outcome.error ? 0 : number;
        record_descriptor(descriptor_of(meaning->form, *subject),
                          action == WRITES ? WRITING : READING, in_totals, outcome);
        if (action == COPIES)
            record_descriptor(arguments[meaning->second], WRITING, in_totals, outcome);
    } else if (action == OPENS && !outcome.error) {
        record_descriptor(number, NEITHER, false, outcome);
    } else if (action == OPENS_PAIR && !outcome.error) {
        record_descriptor(*(int *)arguments[meaning->second], NEITHER, false, outcome);
    } else if (action != CLOSES_RANGE && action != CLOSES_FROM) {
        record_other(meaning, subject, outcome);
    }
}

static long intercept(const struct meaning *meaning, function real, const long *a)
{
    int error = errno;
    struct closing closing;
    if (meaning->action == CLOSES)
        begin_closing(descriptor_of(meaning->form, a[0]), &closing);
    uint64_t start = any_ledger_enabled() ? now() : 0;
    errno = error;
    long result = real(a[0], a[1], a[2], a[3], a[4], a[5]);
    error = errno;
    long number = number_returned(meaning->returns, result);
    forget_reused(meaning, a, number);
    /* A call counts when it ends, as in the kernel's totals: a thread may have been waiting in it
       since before the ledger was enabled. */
    if (any_ledger_enabled()) {
        struct outcome outcome = {number < 0 ? error : 0, 0, start ? now() - start : 0};
        if (meaning->action == CLOSES)
            record_closing(&closing, outcome);
        else
            record(meaning, a, number, outcome);
    }
    errno = error;
    return result;
}

#define INDEX(name, ...) INDEX_##name,
enum { FUNCTIONS(INDEX) };

#define WRAPPER(name, act, ...) \
    static long wrap_##name(long a, long b, long c, long d, long e, long f) \
    { \
        static const struct meaning meaning = {.action = act, __VA_ARGS__}; \
        return intercept(&meaning, hooks[INDEX_##name].real, (long[]){a, b, c, d, e, f}); \
    }
#define EXPANDED_WRAPPER(...) WRAPPER(__VA_ARGS__)
FUNCTIONS(EXPANDED_WRAPPER)

#define ENTRY(name, ...) {#name, wrap_##name, NULL},
struct hook hooks[] = {FUNCTIONS(ENTRY)};
const size_t hook_count = sizeof hooks / sizeof *hooks;
