/* Least-recently-used caches and branch predictors, fed with records in program order. */
#include "emulator.h"

#define VALUE(record) ((record) & ((1ULL << RECORD_KIND_SHIFT) - 1))
#define KIND(record) ((uint8_t)((record) >> RECORD_KIND_SHIFT))
#define DETAIL(record) ((record) >> RECORD_DETAIL_SHIFT)
/* The kind stays in, so that only lines of data and code can match a shortcut. */
#define LINE(record) ((record) << 8 >> (8 + LINE_SHIFT))
/* Has the value computed here, in a register. Compilers put such work off, and then spill. */
#define FINISH(value) __asm__ volatile("" : "+r"(value))

enum { GROUP = 8 };

/* A longer span is about to fault. */
#define LONGEST_SPAN (1ULL << 36)

static bool hits_last_level(struct model *model, uint64_t address) {
    uint64_t line = address >> LINE_SHIFT;
    uint32_t *ways = model->last_level[line % LAST_LEVEL_SETS];
    uint32_t tag = line / LAST_LEVEL_SETS + 1, moving = tag;
    for (int way = 0; way < LAST_LEVEL_WAYS && moving; way++) {
        uint32_t found = ways[way];
        ways[way] = moving;
        if (found == tag) return true;
        moving = found;
    }
    return false;
}

/* A knock-out tournament, whose matches the CPU plays side by side. */
static inline uint64_t oldest_way(const uint64_t *last_used) {
    uint64_t ranks[FIRST_LEVEL_WAYS];
#pragma GCC unroll 8
    for (unsigned i = 0; i < FIRST_LEVEL_WAYS; i++) ranks[i] = last_used[i] * FIRST_LEVEL_WAYS + i;
#pragma GCC unroll 3
    for (unsigned left = FIRST_LEVEL_WAYS / 2; left; left /= 2)
#pragma GCC unroll 4
        for (unsigned i = 0; i < left; i++) {
            ranks[i] = ranks[i + left] < ranks[i] ? ranks[i + left] : ranks[i];
            FINISH(ranks[i]);
        }
    return ranks[0] % FIRST_LEVEL_WAYS;
}

static void touch(struct model *model, uint64_t record, uint64_t now, int64_t *totals) {
    bool is_fetch = KIND(record) == RECORD_FETCH;
    uint64_t line = LINE(record);
    size_t first = (is_fetch * FIRST_LEVEL_SETS + line % FIRST_LEVEL_SETS) * FIRST_LEVEL_WAYS;
    uint64_t *lines = model->lines + first, *last_used = model->last_used + first;
    __builtin_prefetch(model->last_level[line % LAST_LEVEL_SETS]);
    /* Neither loop branches: which way it is cannot be predicted. */
    unsigned matches = 0;
#pragma GCC unroll 8
    for (unsigned i = 0; i < FIRST_LEVEL_WAYS; i++) matches |= (lines[i] == line) << i;
    uint64_t way = __builtin_ctz(matches | 1 << FIRST_LEVEL_WAYS);
    if (!matches) {
        way = oldest_way(last_used);
        /* If the shortcut is another line's, that line only takes the long way once. */
        model->shortcuts[lines[way] % SHORTCUTS] = 0;
        lines[way] = line;
        totals[is_fetch ? TOTAL_FETCH_MISSES : TOTAL_LOAD_MISSES + (DETAIL(record) & 1)]++;
        totals[TOTAL_LAST_LEVEL_MISSES] += !hits_last_level(model, VALUE(record));
    }
    last_used[way] = now;
    model->shortcuts[line % SHORTCUTS] = line ^ (first + way);
}

static uint64_t touch_span(struct model *model, const uint64_t *record, uint64_t now,
                           int64_t *totals) {
    uint64_t size = VALUE(*record) << (DETAIL(*record) & 3), start = record[-1];
    if (size > LONGEST_SPAN || KIND(start) != RECORD_DATA) return now;
    totals[TOTAL_STRING_BYTES] += size;
    for (uint64_t line = (start >> LINE_SHIFT) + 1; line << LINE_SHIFT < start + size; line++)
        touch(model, line << LINE_SHIFT, ++now, totals);
    return now;
}

/* Two-bit counters, chosen by the branch's place and the latest outcomes. */
static bool predicts_outcome(struct model *model, uint64_t place, bool taken) {
    uint8_t *counter = &model->predictors[(place ^ model->branch_history) % PREDICTORS];
    bool right = (*counter >= 2) == taken;
    *counter += taken ? *counter < 3 : -(*counter > 0);
    model->branch_history = model->branch_history << 1 | taken;
    return right;
}

/* The last target seen at this place after the same few targets. */
static bool predicts_target(struct model *model, uint64_t place, uint32_t target) {
    uint32_t *expected = &model->targets[(place ^ model->target_history) % TARGETS];
    bool right = *expected == target;
    *expected = target;
    /* Only the offset in a page is the same in every process. */
    model->target_history = model->target_history << 4 ^ target % 4096 >> 2;
    return right;
}

static __attribute__((noinline)) uint64_t interpret(struct model *model, const uint64_t *record,
                                                    uint64_t now, int64_t *totals) {
    switch (KIND(*record)) {
    case RECORD_DATA:
    case RECORD_FETCH:
        touch(model, *record, now, totals);
        break;
    case RECORD_CONDITIONAL:
        totals[TOTAL_BRANCH_MISSES] += !predicts_outcome(model, VALUE(*record), DETAIL(*record));
        break;
    case RECORD_TARGET:
        totals[TOTAL_BRANCH_MISSES] += !predicts_target(model, VALUE(record[-1]), *record);
        break;
    case RECORD_SPAN:
        return touch_span(model, record, now, totals);
    }
    return now;
}

/* Stamps the lines that have a shortcut, up to the first record that has none, which it returns.
 * A record's time is its address plus `epoch`. */
static inline __attribute__((always_inline)) const uint64_t *
stamp_hits(struct model *model, const uint64_t *record, uint64_t epoch, bool marks_stores) {
    for (;; record += GROUP) {
        /* All loads come before the first store, whose address they might have to wait for.
         * Those past the end read the buffer's slack, and are not used. */
        uint64_t ways[GROUP];
#pragma GCC unroll 8
        for (int i = 0; i < GROUP; i++) {
            uint64_t line = marks_stores ? LINE(record[i]) : record[i] >> LINE_SHIFT;
            ways[i] = model->shortcuts[line % SHORTCUTS] ^ line;
            FINISH(ways[i]);
        }
#pragma GCC unroll 8
        for (int i = 0; i < GROUP; i++) {
            if (UNLIKELY(ways[i] >= FIRST_LEVEL_LINES)) {
                FINISH(record);
                return record + i;
            }
            model->last_used[ways[i]] = epoch + (uint64_t)(record + i);
        }
    }
}

static inline __attribute__((always_inline)) void
run(struct model *model, const uint64_t *record, const uint64_t *end, bool marks_stores,
    int64_t *totals) {
    uint64_t epoch = model->now + 1 - (uint64_t)record;
    for (; (record = stamp_hits(model, record, epoch, marks_stores)) < end; record++)
        epoch = interpret(model, record, epoch + (uint64_t)record, totals) - (uint64_t)record;
    model->now = epoch + (uint64_t)end;
}

/* This loop is where most of the time goes, so it comes in a form for each case. */
void run_model(struct model *model, const uint64_t *record, uint64_t *end, bool marks_stores,
               int64_t *totals) {
    /* No shortcut matches this, so the loop over hits need not look for the end. */
    *end = RECORD(RECORD_INDIRECT, 0);
    if (marks_stores) run(model, record, end, true, totals);
    else run(model, record, end, false, totals);
}
