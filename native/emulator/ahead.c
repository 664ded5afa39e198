/* Saves forks from translating the same code again: they log it, and their server translates it.
 *
 * An entry is only a hint. The server translates the bytes that it has itself, so one that is torn,
 * overwritten or meant for another library wastes a little time and can change no count.
 */
#include "arch.h"

enum { LOG_LENGTH = 1 << 17 };

static struct log {
    uint64_t written;
    struct entry {
        uint64_t pc;
        struct pending pending;
        uint16_t lent;
        uint8_t features, arrival;
    } entries[LOG_LENGTH];
} *shared_log;
static uint64_t replayed;

void log_translation(uint32_t features, const struct block *block) {
    if (!shared_log) return;
    shared_log->entries[ATOMIC_ADD(&shared_log->written, 1) % LOG_LENGTH] =
        (struct entry){block->pc, block->pending, block->lent, features, block->arrival};
}

/* Each link made here is a page that a fork need not copy. */
static void link_all(struct context *context) {
    for (uint32_t i = FIRST_EXIT; i < context->exit_count && has_room(context, 2); i++) {
        struct exit *exit = &context->exits[i];
        if (!exit->site || (exit->reason != TO_JUMP && exit->reason != TO_CALL)) continue;
        struct block *target =
            find_block(context, exit->pc, exit->reason == TO_CALL ? BY_CALL : BY_JUMP);
        if (target) link_exit(context, exit, target);
    }
}

static struct context *borrow_context(uint32_t features) {
    uint64_t mask = lock();
    struct context *context = idle_context(features);
    unlock(mask);
    if (context && (context->stale || context->features != features)) flush(context, features);
    return context;
}

static void replay(struct context *context, const struct entry *entry) {
    if (!has_room(context, 2) || entry->arrival > BY_LOOKUP) return;
    if (find_block(context, entry->pc, entry->arrival)) return;
    const struct region *region = known_region(entry->pc);
    if (!region || region->trust != STABLE || region->uses_rseq) return;
    struct pending pending = entry->pending;
    for (int tally = 0; tally < TALLY_KINDS; tally++)
        if (!(context->features & 1 << tally)) pending.of[tally] = 0;
    uint16_t lent = entry->arrival == BY_JUMP ? entry->lent & arch_lendable(context) : 0;
    translate(context, find_region(context, entry->pc), entry->pc, entry->arrival, pending, lent);
}

static uint64_t replay_log(struct context *caller, void *unused) {
    (void)unused;
    uint64_t written = shared_log->written;
    /* With no thread followed, no other can be using the contexts or the regions. */
    if (caller || process.followed || replayed == written) return 0;
    forget_unwatched_changes();
    uint64_t mask = lock();
    read_regions();
    unlock(mask);
    if (written - replayed > LOG_LENGTH) replayed = written - LOG_LENGTH;
    struct context *context = NULL;
    for (; replayed < written; replayed++) {
        struct entry entry = shared_log->entries[replayed % LOG_LENGTH];
        if (!(entry.features & COUNT_INSTRUCTIONS)) continue;
        if (!context || context->features != entry.features) {
            if (context) link_all(context);
            if (!(context = borrow_context(entry.features))) return 0;
        }
        replay(context, &entry);
    }
    if (context) link_all(context);
    return 0;
}

void emulator_share_translations(void) {
    find_hooked_functions();
    if (!shared_log) shared_log = map_memory(0, sizeof *shared_log, MAP_SHARED);
}

void emulator_translate_ahead(void) {
    if (shared_log) arch_request(replay_log, NULL);
}
