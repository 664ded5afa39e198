/* The cache and branch models, and the records that translated code leaves for them. */
#pragma once
#include <stdint.h>

/* A record is 48 bits of value, then a byte for its kind, then a byte of detail. */
enum record_kind {
    /* An address. The detail is RECORD_STORE or 0. */
    RECORD_DATA,
    RECORD_FETCH,
    /* A branch's place. The detail is 1 if it was taken. */
    RECORD_CONDITIONAL,
    /* A branch's place, then in the next record its target. */
    RECORD_INDIRECT,
    RECORD_TARGET,
    /* How many elements, of 2^detail bytes, start at the address in the record before. */
    RECORD_SPAN,
};

enum {
    RECORD_KIND_SHIFT = 48,
    RECORD_DETAIL_SHIFT = 56,
    RECORD_STORE = 1,
    RECORDS_BEFORE_DRAIN = 1024,
    /* More than one trace can write. */
    RECORDS_SLACK = 1024,

    LINE_SHIFT = 6,
    FIRST_LEVEL_SETS = 64,
    FIRST_LEVEL_WAYS = 8,
    LAST_LEVEL_SETS = 8192,
    LAST_LEVEL_WAYS = 16,
    SHORTCUTS = 4096,
    PREDICTORS = 16384,
    TARGETS = 4096,
};

#define RECORD(kind, value) ((uint64_t)(kind) << RECORD_KIND_SHIFT | (value))

struct first_level_set {
    uint64_t lines[FIRST_LEVEL_WAYS], last_used[FIRST_LEVEL_WAYS];
};

/* All zeroes is the empty state. */
struct model {
    uint64_t now, branch_history, target_history;
    /* Finds most lines that are in a first-level cache without searching their set. */
    struct shortcut {
        uint64_t line, *last_used;
    } shortcuts[SHORTCUTS];
    struct first_level_set data[FIRST_LEVEL_SETS], code[FIRST_LEVEL_SETS];
    /* Most recently used first. */
    uint32_t last_level[LAST_LEVEL_SETS][LAST_LEVEL_WAYS] __attribute__((aligned(64)));
    uint8_t predictors[PREDICTORS];
    uint32_t targets[TARGETS];
};

void run_model(struct model *model, const uint64_t *record, const uint64_t *end, int64_t *totals);
