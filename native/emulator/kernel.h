/* System calls without libc, whose locks, errno and vector registers belong to the guest. */
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "machine.h"

#define KERNEL_(number, a, b, c, d, e, f, ...) \
    arch_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define KERNEL(...) KERNEL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ATOMIC_ADD(place, amount) __atomic_fetch_add(place, amount, __ATOMIC_RELAXED)

/* A multiple of every page size. */
#define PAGE_ALIGNED __attribute__((aligned(65536)))

static inline bool failed(long result) { return (unsigned long)result > -4096UL; }

/* Zeroed memory that costs nothing until it is touched, or NULL. */
static inline void *map_memory(uint64_t hint, size_t size, int flags) {
    flags |= MAP_ANONYMOUS | MAP_NORESERVE;
    long address = KERNEL(SYS_mmap, hint, size, PROT_READ | PROT_WRITE, flags, -1);
    return failed(address) ? NULL : (void *)address;
}

static inline long open_to_read(const char *path) {
    return KERNEL(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

/* Nanoseconds, or -1. */
static inline int64_t read_clock(int clock) {
    struct timespec now = {0};
    if (failed(KERNEL(SYS_clock_gettime, clock, &now))) return -1;
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
