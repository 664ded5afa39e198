/* Counters. Each adds up how the process's totals grow while it is enabled.
 *
 * The functions that Python calls may themselves be running translated, so each hands a service to
 * arch_request, which runs it outside the translation with the caller's count settled.
 */
#include "arch.h"

enum { FEATURE_BITS = 8 };

/* How many open counters need each feature. */
static int users[FEATURE_BITS];
static int enabled_profiles;

static void update_features(void) {
    uint32_t features = COUNT_INSTRUCTIONS | process.prepared_features | process.inherited_features;
    for (int bit = 0; bit < FEATURE_BITS; bit++) features |= users[bit] ? 1 << bit : 0;
    process.features = features;
    tell_children();
    for (struct context *context = process.contexts; context; context = context->next)
        if (context->thread && context->features != features) make_stale(context);
}

static void set_open(struct counter *counter, bool open) {
    int step = open ? 1 : -1;
    counter->open = open;
    process.open_counters += step;
    for (int bit = 0; bit < FEATURE_BITS; bit++)
        users[bit] += counter->features >> bit & 1 ? step : 0;
    update_features();
}

/* Moves what blocks have run into their profile, or drops it. */
static void collect_profile(bool keep) {
    for (struct context *context = process.contexts; context; context = context->next) {
        for (uint32_t i = 0; i < context->profiled_count; i++) {
            struct profiled *entry = &context->profile[i];
            if (!entry->running) continue;
            int64_t ran = __atomic_exchange_n(&entry->running, 0, __ATOMIC_RELAXED);
            entry->counted += keep ? ran : 0;
        }
    }
}

/* Brings an enabled counter up to date or, when `starting`, takes the present as its zero. */
static void advance(struct counter *counter, bool starting) {
    int64_t totals[TOTAL_KINDS], now = read_clock(CLOCK_MONOTONIC);
    sum_totals(totals);
    for (int total = 0; total < TOTAL_KINDS; total++) {
        int64_t growth = totals[total] - counter->last_totals[total];
        /* A running thread's tally can dip by its pending work. Readings must not. */
        if (!starting && growth < 0 && total < TALLY_KINDS) continue;
        if (!starting) counter->totals[total] += growth;
        counter->last_totals[total] = totals[total];
    }
    if (!starting) counter->time_enabled += now - counter->last_time;
    counter->last_time = now;
    watch_strangers(counter, starting);
    if (counter->features & PROFILE_BLOCKS) collect_profile(enabled_profiles);
}

static void set_enabled(struct counter *counter, bool enabled) {
    if (counter->enabled == enabled) return;
    int step = enabled ? 1 : -1;
    advance(counter, enabled);
    counter->enabled = enabled;
    process.enabled_counters += step;
    if (counter->features & RECORDING) process.enabled_models += step;
    if (counter->features & PROFILE_BLOCKS) enabled_profiles += step;
}

/* A thread that is busy in old translations would count only some of the events. */
static bool can_all_count(const struct context *caller, uint32_t features) {
    for (struct context *context = process.contexts; context; context = context->next)
        if (context->thread && context != caller && !context->in_syscall && !context->suspended &&
            context->block_count && features & ~context->features)
            return false;
    return true;
}

uint64_t enable_counter(struct context *caller, void *argument) {
    struct counter *counter = argument;
    uint64_t mask = lock();
    set_enabled(counter, counter->open);
    if (counter->open && !can_all_count(caller, counter->features))
        counter->totals[LOST_TO_BUSY_THREAD]++;
    unlock(mask);
    return counter->open;
}

/* Defines a service that runs its body under the lock. */
#define LOCKED_SERVICE(name, parameter)                                   \
    static uint64_t name##_locked(struct context *caller, parameter);     \
    uint64_t name(struct context *caller, void *argument) {               \
        uint64_t mask = lock(), result = name##_locked(caller, argument); \
        unlock(mask);                                                     \
        return result;                                                    \
    }                                                                     \
    static uint64_t name##_locked(__attribute__((unused)) struct context *caller, parameter)

LOCKED_SERVICE(disable_counter, struct counter *counter) {
    set_enabled(counter, false);
    return true;
}

LOCKED_SERVICE(reset_counter, struct counter *counter) {
    for (int total = 0; total < TOTAL_KINDS; total++) counter->totals[total] = 0;
    counter->time_enabled = counter->stranger_count = 0;
    if (counter->enabled) advance(counter, true);
    /* Emptying the models under another counter would change what that one reads. */
    if (counter->features & RECORDING && process.enabled_models == counter->enabled)
        process.model_epoch++;
    if (!(counter->features & PROFILE_BLOCKS)) return 0;
    for (struct context *context = process.contexts; context; context = context->next)
        for (uint32_t i = 0; i < context->profiled_count; i++) context->profile[i].counted = 0;
    return 0;
}

LOCKED_SERVICE(open_counter, struct counter *counter) {
    set_open(counter, true);
    /* This sees code that was patched or mapped anew, natively and without the dynamic loader. */
    if (!caller && process.contexts && read_regions()) forget_patched_code();
    return 0;
}

LOCKED_SERVICE(read_counter, struct counter *counter) {
    if (counter->enabled) advance(counter, false);
    return 0;
}

LOCKED_SERVICE(close_counter, struct counter *counter) {
    set_enabled(counter, false);
    if (counter->open) set_open(counter, false);
    return 0;
}

LOCKED_SERVICE(read_profile, struct profile *profile) {
    profile->length = 0;
    for (struct context *context = process.contexts; context; context = context->next) {
        for (uint32_t i = 0; i < context->profiled_count; i++) {
            const struct profiled *entry = &context->profile[i];
            if (!entry->counted || profile->length++ >= profile->capacity) continue;
            profile->pairs[2 * profile->length - 2] = entry->pc;
            profile->pairs[2 * profile->length - 1] = entry->counted;
        }
    }
    return 0;
}

LOCKED_SERVICE(prepare_process, const uint32_t *features) {
    process.prepared_features = *features;
    update_features();
    set_hooks(true);
    return 0;
}

LOCKED_SERVICE(count_others, int64_t *count) {
    for (struct context *context = process.contexts; context; context = context->next) {
        if (!context->thread || context == caller || context->suspended) continue;
        if (!context->in_syscall) return false;
        *count += context_total(context, TOTAL_INSTRUCTIONS);
    }
    if (!process.children) return true;
    *count += process.children->totals[TOTAL_INSTRUCTIONS];
    return process.children->totals[TOTAL_RUNNING_CHILDREN] <= 0;
}

/* A context's count starts from zero, so a thread's total goes on from all that was retired. */
static uint64_t read_thread(struct context *caller, void *unused) {
    (void)unused;
    if (!caller) return process.retired[TOTAL_INSTRUCTIONS];
    return caller->retired_at_start + context_total(caller, TOTAL_INSTRUCTIONS);
}

void emulator_open(struct counter *counter) {
    arch_request(open_counter, counter);
    emulator_reset(counter);
}

void emulator_read(struct counter *counter) { arch_request(read_counter, counter); }
void emulator_reset(struct counter *counter) { arch_request(reset_counter, counter); }
void emulator_read_profile(struct profile *profile) { arch_request(read_profile, profile); }
uint64_t emulator_thread_instructions(void *unused) { return arch_request(read_thread, unused); }

void emulator_close(struct counter *counter) {
    arch_request(disable_counter, counter);
    arch_request(close_counter, counter);
}

void emulator_prepare(uint32_t features) {
    find_hooked_functions();
    arch_request(prepare_process, &features);
}

int64_t emulator_others_at_rest(void) {
    int64_t count = 0;
    return arch_request(count_others, &count) ? count : -1;
}
