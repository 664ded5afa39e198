/* Least-recently-used caches and branch predictors, fed with records in program order. */
#include "emulator.h"

#define VALUE(record) ((record) & ((1ULL << RECORD_KIND_SHIFT) - 1))
#define KIND(record) ((uint8_t)((record) >> RECORD_KIND_SHIFT))
#define DETAIL(record) ((record) >> RECORD_DETAIL_SHIFT)
/* The kind stays in, so that only lines of data and code can match a shortcut. */
#define LINE(record) ((record) << 8 >> (8 + LINE_SHIFT))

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

static void touch(struct model *model, uint64_t record, uint64_t now, int64_t *totals) {
    bool is_fetch = KIND(record) == RECORD_FETCH;
    uint64_t line = LINE(record);
    struct first_level_set *set = (is_fetch ? model->code : model->data) + line % FIRST_LEVEL_SETS;
    /* With the way in the low bits, one minimum finds a match (age 0) or else the oldest. */
    uint64_t best = UINT64_MAX;
#pragma GCC unroll 8
    for (unsigned way = 0; way < FIRST_LEVEL_WAYS; way++) {
        uint64_t differs = -(uint64_t)(set->lines[way] != line);
        uint64_t rank = ((set->last_used[way] + 1) & differs) * FIRST_LEVEL_WAYS + way;
        best = rank < best ? rank : best;
    }
    unsigned way = best % FIRST_LEVEL_WAYS;
    if (best >= FIRST_LEVEL_WAYS) {
        struct shortcut *evicted = &model->shortcuts[set->lines[way] % SHORTCUTS];
        evicted->line &= -(uint64_t)(evicted->line != set->lines[way]);
        set->lines[way] = line;
        totals[is_fetch ? TOTAL_FETCH_MISSES : TOTAL_LOAD_MISSES + (DETAIL(record) & 1)]++;
        totals[TOTAL_LAST_LEVEL_MISSES] += !hits_last_level(model, VALUE(record));
    }
    set->last_used[way] = now;
    model->shortcuts[line % SHORTCUTS] = (struct shortcut){line, &set->last_used[way]};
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

void run_model(struct model *model, const uint64_t *record, const uint64_t *end, int64_t *totals) {
    /* Line 0 would match this empty shortcut. No other line can hold its place for good. */
    if (!model->shortcuts[0].last_used) model->shortcuts[0].last_used = &model->now;
    uint64_t now = model->now;
#pragma GCC unroll 4
    for (; record < end; record++) {
        uint64_t line = LINE(*record);
        const struct shortcut *shortcut = &model->shortcuts[line % SHORTCUTS];
        now++;
        if (UNLIKELY(shortcut->line != line)) now = interpret(model, record, now, totals);
        else *shortcut->last_used = now;
    }
    model->now = now;
}
