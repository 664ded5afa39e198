/* Runs signal handlers translated, and shows them the guest's state and not the host's.
 *
 * Faults and interrupted system calls happen where that state is known: the frame is rewritten, and
 * the handler may read or change it. Any other signal leaves the interrupted context as it is, and
 * its handler runs in a second one.
 */
#include <signal.h>

#include "arch.h"

enum { LAST_SIGNAL = 64, DEEPEST_NESTING = 64 };

struct kernel_action {
    uint64_t handler, flags, restorer, mask;
};

/* What the guest asked for. Kept after unwrapping, for signals that are already on their way. */
static struct kernel_action actions[LAST_SIGNAL + 1];
static uint64_t wrapped;

static long exchange_action(int signal, const struct kernel_action *new,
                            struct kernel_action *old) {
    return KERNEL(SYS_rt_sigaction, signal, new, old, sizeof(uint64_t));
}

static void wrap(int signal) {
    struct kernel_action action = {0};
    if (failed(exchange_action(signal, NULL, &action)) || action.handler <= (uint64_t)SIG_IGN)
        return;
    wrapped |= 1ULL << (signal - 1);
    if (action.handler == (uint64_t)arch_signal_entry) return;
    actions[signal] = action;
    action.handler = (uint64_t)arch_signal_entry;
    action.flags |= SA_SIGINFO;
    exchange_action(signal, &action, NULL);
}

static bool disguise(int signal, struct kernel_action *action) {
    if (action->handler != (uint64_t)arch_signal_entry) return false;
    action->handler = actions[signal].handler;
    action->flags &= actions[signal].flags | ~(uint64_t)SA_SIGINFO;
    return true;
}

void wrap_signal_handlers(void) {
    for (int signal = 1; signal <= LAST_SIGNAL; signal++) wrap(signal);
}

void unwrap_signal_handlers(void) {
    for (; wrapped; wrapped &= wrapped - 1) {
        int signal = __builtin_ctzll(wrapped) + 1;
        struct kernel_action action = {0};
        exchange_action(signal, NULL, &action);
        if (disguise(signal, &action)) exchange_action(signal, &action, NULL);
    }
}

long change_signal_action(const long *arguments) {
    int signal = arguments[0];
    uint64_t mask = lock();
    long result = KERNEL(SYS_rt_sigaction, signal, arguments[1], arguments[2], arguments[3]);
    if (!failed(result) && arguments[2]) disguise(signal, (struct kernel_action *)arguments[2]);
    if (!failed(result) && arguments[1]) wrap(signal);
    unlock(mask);
    return result;
}

/* Rewrites the frame as it would be natively, if the signal came where that is possible. */
static bool recover(struct context *context, int signal, siginfo_t *info, ucontext_t *frame) {
    uint64_t *pc = arch_frame_pc(frame), host = *pc;
    enum interruption interruption = arch_interruption(context, host);
    const struct mark *mark = find_mark(context, host);
    if (interruption != IN_OTHER_CODE) {
        finish_syscall(context);
        *pc = context->registers.pc + (interruption == AFTER_SYSCALL ? SYSCALL_LENGTH : 0);
        /* It will be reached, and counted, again. */
        if (interruption == BEFORE_SYSCALL) context->totals[TOTAL_INSTRUCTIONS]--;
    } else if (mark) {
        arch_recover(context, mark, frame);
        context->cursor += mark->records;
        drain(context);
        settle(context, mark->pending, 1);
        *pc = mark->pc;
    } else {
        return false;
    }
    bool names_code = signal == SIGILL || signal == SIGFPE || signal == SIGTRAP || signal == SIGSYS;
    if (names_code && info->si_code > 0 && info->si_addr == (void *)host)
        info->si_addr = (void *)*pc;
    return true;
}

static struct context *nest(struct context *context, ucontext_t *frame) {
    int depth = 0;
    for (struct context *outer = context; outer; outer = outer->interrupted) depth++;
    struct context *nested = NULL;
    lock();
    if (depth < DEEPEST_NESTING) nested = acquire_context(context->thread);
    if (nested) {
        nested->interrupted = context;
        nested->signal_frame = frame;
        context->suspended = true;
    }
    unlock(~0ULL);
    if (!nested) note(depth < DEEPEST_NESTING ? LOST_TO_MEMORY : LOST_TO_SIGNAL, 1);
    return nested;
}

void on_signal(struct registers *registers) {
    int signal = *call_argument(registers, 0);
    siginfo_t *info = (siginfo_t *)*call_argument(registers, 1);
    ucontext_t *frame = (ucontext_t *)*call_argument(registers, 2);
    registers->pc = actions[signal].handler;
    /* In the child of a native fork or of a vfork, nothing is followed. */
    if (process.id != KERNEL(SYS_getpid)) return;
    uint64_t mask = lock();
    struct context *context = context_of(KERNEL(SYS_gettid));
    unlock(~0ULL);
    if (context && !recover(context, signal, info, frame)) context = nest(context, frame);
    if (context) {
        context->registers = *registers;
        context->alternate_stack = (uint64_t)frame->uc_stack.ss_sp;
        context->alternate_stack_size = frame->uc_stack.ss_size;
        continue_translated(context);
    }
    set_signal_mask(mask);
    if (context) arch_run(context);
}

void return_from_signal(struct context *context) {
    static uint32_t unused;
    ucontext_t *frame = arch_returning_frame(&context->registers);
    uint64_t stack = *stack_pointer(&context->registers);
    lock();
    /* A long jump from one handler into another leaves contexts in between. */
    struct context *owner = context;
    while (owner->interrupted && owner->signal_frame != frame) owner = owner->interrupted;
    if (owner->interrupted) {
        struct context *resumed = owner->interrupted;
        owner->interrupted = NULL;
        abandon_interrupted(context);
        context->interrupted = resumed;
        release_context(context);
        unlock(~0ULL);
        arch_last_syscall(&context->occupied, SYS_rt_sigreturn, 0, stack);
    }
    unlock(~0ULL);
    context->registers.pc = *arch_frame_pc(frame);
    *arch_frame_pc(frame) = arch_reentry(context);
    arch_last_syscall(&unused, SYS_rt_sigreturn, 0, stack);
}
