/* What the hooks tell the ledgers. All of it is safe in a signal handler. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { MOST_LEDGERS = 8 };

enum direction { READING, WRITING, NEITHER };

struct outcome {
    /* The errno of a failure, or 0. */
    int error;
    uint64_t bytes, nanoseconds;
};

/* A descriptor's accounts, looked up before it is closed and its number is free for reuse. */
struct closing {
    struct activity *activity[MOST_LEDGERS];
    unsigned resets[MOST_LEDGERS];
};

bool any_ledger_enabled(void);

/* `in_totals` says that the kernel counts this kind of call in /proc/self/io. */
void record_descriptor(int fd, enum direction direction, bool in_totals, struct outcome outcome);
void record_path(int folder, const char *path, struct outcome outcome);

void begin_closing(int fd, struct closing *closing);
void record_closing(const struct closing *closing, struct outcome outcome);

/* These numbers now mean other files, or none. */
void forget_descriptors(unsigned first, unsigned last);
