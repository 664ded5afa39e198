/* The cache and branch models, and the records that translated code leaves for them. */
#pragma once
#include <stdbool.h>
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
    RECORDS_BEFORE_DRAIN = 4096,
    /* More than one trace can write. */
    RECORDS_SLACK = 1024,

    LINE_SHIFT = 6,
    FIRST_LEVEL_SETS = 64,
    FIRST_LEVEL_WAYS = 8,
    LAST_LEVEL_SETS = 8192,
    LAST_LEVEL_WAYS = 16,
    FIRST_LEVEL_LINES = 2 * FIRST_LEVEL_SETS * FIRST_LEVEL_WAYS,
    /* Enough that hot lines seldom share one. The index is then a line's low 16 bits. */
    SHORTCUTS = 65536,
    PREDICTORS = 16384,
    TARGETS = 4096,
};

#define RECORD(kind, value) ((uint64_t)(kind) << RECORD_KIND_SHIFT | (value))

/* All zeroes is the empty state. */
struct model {
    uint64_t now, branch_history, target_history;
    /* The ways of the first-level data cache, set by set, and then those of the code cache. */
    uint64_t lines[FIRST_LEVEL_LINES] __attribute__((aligned(64))), last_used[FIRST_LEVEL_LINES];
    /* By a line's low bits: the line XOR its way. XOR with another line gives no valid way. */
    uint64_t shortcuts[SHORTCUTS];
    /* Most recently used first. */
    uint32_t last_level[LAST_LEVEL_SETS][LAST_LEVEL_WAYS] __attribute__((aligned(64)));
    uint8_t predictors[PREDICTORS];
    uint32_t targets[TARGETS];
};

/* It overwrites the record at `end`. */
void run_model(struct model *model, const uint64_t *record, uint64_t *end, bool marks_stores,
               int64_t *totals);
