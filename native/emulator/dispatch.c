/* Decides where a thread goes next: into its cache, into the kernel, or back to native code. */
#include "arch.h"

/* Each rewriting of code lengthens a chain of checks, until a flush clears them all. */
enum { REWRITES_BEFORE_FLUSH = 1024 };
/* MADV_POPULATE_WRITE, which older headers lack. */
enum { POPULATE_WRITE = 23 };

void settle(struct context *context, struct pending pending, int sign) {
    for (int tally = 0; tally < TALLY_KINDS; tally++)
        context->totals[tally] += sign * pending.of[tally];
}

void drain(struct context *context) {
    if (context->cursor == context->records) return;
    run_model(&context->model, context->records, context->cursor,
              context->features & TELL_STORES_APART, context->totals);
    context->cursor = context->records;
}

static void empty_model(struct context *context) {
    /* Far cheaper than two faults a page, where the kernel has it. */
    KERNEL(SYS_madvise, &context->model, sizeof context->model, POPULATE_WRITE);
    if (context->model.now) {
        volatile uint64_t *words = (uint64_t *)&context->model;
#pragma GCC unroll 8
        for (size_t i = 0; i < sizeof context->model / sizeof *words; i++) words[i] = 0;
    }
    context->model_epoch = process.model_epoch;
}

/* On the alternate signal stack we must stay: the kernel would think it free, and reuse it. */
static void choose_stack(struct context *context) {
    uint64_t depth = *stack_pointer(&context->registers) - context->alternate_stack;
    bool stay = depth < context->alternate_stack_size;
    context->dispatcher_stack = stay ? 0 : (uint64_t)context->stack + sizeof context->stack;
}

void continue_natively(struct context *context) {
    uint64_t mask = lock();
    release_context(context);
    unlock(mask);
    arch_aim_at_guest(context, true);
}

void give_up(struct context *context, enum total reason) {
    note(reason, 1);
    continue_natively(context);
}

static bool needs_flush(const struct context *context) {
    return context->stale || context->features != process.features ||
           context->rewrites > REWRITES_BEFORE_FLUSH || !has_room(context, 1);
}

/* Finds or makes a block, or else gives up and returns NULL. */
static struct block *need_block(struct context *context, enum arrival arrival,
                                const struct exit *from, bool anew) {
    uint64_t pc = context->registers.pc;
    struct block *block = anew ? NULL : find_block(context, pc, arrival);
    if (block) return block;
    const struct region *region = find_region(context, pc);
    if (region && !region->uses_rseq)
        block = translate(context, region, pc, arrival, from->pending, from->lent);
    if (!block)
        give_up(context, !region ? LOST_TO_MAPPING
                         : region->uses_rseq ? LOST_TO_RSEQ : LOST_TO_INSTRUCTION);
    else if (region->trust == STABLE) log_translation(context->features, block);
    return block;
}

/* Goes on at `registers.pc`, and links `exit`, if there is one, so that it is not taken again. */
static void arrive(struct context *context, enum arrival arrival, struct exit *exit) {
    struct block *block;
    do {
        if (needs_flush(context)) {
            drain(context);
            flush(context, process.features);
            exit = NULL;
        }
        bool anew = exit && exit->reason == TO_RETRANSLATE;
        context->rewrites += anew;
        block = need_block(context, arrival, exit ?: &(struct exit){0}, anew);
        if (!block) return;
    } while (context->stale);
    if (exit) link_exit(context, exit, block);
    if (arrival != BY_JUMP) block = find_block(context, block->pc, BY_JUMP);
    if (context->features & RECORDING && context->model_epoch != process.model_epoch)
        empty_model(context);
    settle(context, block->pending, -1);
    choose_stack(context);
    arch_aim_at_code(context, block->code);
}

void continue_translated(struct context *context) { arrive(context, BY_JUMP, NULL); }

static bool is_wanted_by_ancestor(void) {
    for (int i = 0; i < process.ancestor_count; i++)
        if (process.ancestors[i]->wanted) return true;
    return false;
}

bool is_wanted(void) {
    return process.open_counters || process.prepared_features || is_wanted_by_ancestor();
}

static service *serve_request(struct context *caller, struct registers *registers) {
    service *serve = (service *)*call_argument(registers, 0);
    return_from_call(registers, serve(caller, (void *)*call_argument(registers, 1)));
    return serve;
}

static void serve_translated(struct context *context) {
    service *served = serve_request(context, &context->registers);
    if (served == disable_counter && context->interrupted) {
        uint64_t mask = lock();
        abandon_interrupted(context);
        unlock(mask);
    }
    /* While other threads are followed, they rely on this one's system calls being seen. */
    bool is_done = served == disable_counter && !process.enabled_counters &&
                   process.followed == 1 && !is_wanted_by_ancestor();
    if (is_done || (!is_wanted() && !context->interrupted)) continue_natively(context);
    else continue_translated(context);
}

void dispatch(struct context *context) {
    drain(context);
    if (context->exit == EXIT_LOOKUP_MISSED) return arrive(context, BY_LOOKUP, NULL);
    if (context->exit == EXIT_SYSCALL_DONE) {
        finish_syscall(context);
        return_from_syscall(&context->registers, syscall_result(&context->registers));
        if (!is_wanted() && !context->interrupted) return continue_natively(context);
    }
    if (context->exit < FIRST_EXIT) return continue_translated(context);

    struct exit *exit = &context->exits[context->exit];
    if (exit->reason == TO_DRAIN && !context->stale && context->model_epoch == process.model_epoch)
        return arch_aim_at_code(context, exit->site);
    settle(context, exit->pending, 1);
    context->registers.pc = exit->pc;
    switch ((enum exit_reason)exit->reason) {
    case TO_JUMP:
    case TO_RETRANSLATE:
        return arrive(context, BY_JUMP, exit);
    case TO_CALL:
        return arrive(context, BY_CALL, exit);
    case TO_SYSCALL:
        return begin_syscall(context);
    case TO_REQUEST:
        return serve_translated(context);
    case TO_DRAIN:
        return continue_translated(context);
    }
}

/* A native thread that still has a context got out through a signal handler that we never saw. */
static void notice_escape(long thread) {
    if (!process.followed) return;
    uint64_t mask = lock();
    struct context *context = context_of(thread);
    if (context) {
        note(LOST_TO_SIGNAL, 1);
        abandon_interrupted(context);
        abandon_context(context);
    }
    unlock(mask);
}

/* Returns only if there is no context to be had. */
static void follow(const struct registers *registers) {
    forget_unwatched_changes();
    uint64_t mask = lock();
    struct context *context = acquire_context(KERNEL(SYS_gettid));
    unlock(mask);
    if (!context) return note(LOST_TO_MEMORY, 1);
    context->registers = *registers;
    continue_translated(context);
    arch_run(context);
}

void on_request(struct registers *registers) {
    notice_native_fork();
    notice_escape(KERNEL(SYS_gettid));
    if (serve_request(NULL, registers) == enable_counter) follow(registers);
}

void on_hook(struct registers *registers) {
    notice_native_fork();
    notice_escape(KERNEL(SYS_gettid));
    follow(registers);
    uint64_t mask = lock();
    set_hooks(false);
    unlock(mask);
}
