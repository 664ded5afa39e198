/* The system calls that concern us: those that start and end threads, or change code or signals. */
#include <linux/sched.h>
#include <signal.h>
#include <sys/shm.h>

#include "arch.h"

static long ended_threads[1024];
static unsigned ended_count;

bool has_ended(long thread) {
    for (unsigned i = 0; i < ended_count && i < LENGTH(ended_threads); i++)
        if (ended_threads[i] == thread) return true;
    return false;
}

static void forget_affected_code(const struct context *context) {
    const long *argument = context->syscall_arguments;
    switch (context->syscall_number) {
    case SYS_mmap:
        if (argument[3] & MAP_FIXED) forget_code(argument[0], argument[1]);
        break;
    case SYS_mremap:
        if (argument[3] & MREMAP_FIXED) forget_code(argument[4], argument[2]);
        /* fall through */
    case SYS_munmap:
    case SYS_mprotect:
    case SYS_pkey_mprotect:
        forget_code(argument[0], argument[1]);
        break;
    case SYS_shmat:
        if (argument[2] & SHM_REMAP) forget_code(0, UINT64_MAX);
        break;
    case SYS_shmdt:
        forget_code(argument[0], 1);
    }
}

static bool is_exec(long number) { return number == SYS_execve || number == SYS_execveat; }

static void complete(struct context *context, long result) {
    return_from_syscall(&context->registers, result);
    continue_translated(context);
}

static void enter_child(struct context *context, uint64_t new_stack) {
    if (new_stack) *stack_pointer(&context->registers) = new_stack;
    return_from_syscall(&context->registers, 0);
}

static void start_thread(struct context *context, uint64_t new_stack) {
    enter_child(context, new_stack);
    /* The parent holds the lock until it has stored this thread's id. */
    lock();
    unlock(context->start_mask);
    continue_translated(context);
    arch_run(context);
}

static void start_fork(struct context *context, uint64_t new_stack) {
    enter_child(context, new_stack);
    process.ancestors[process.ancestor_count++] = process.children;
    process.inherited_features = process.features;
    become_child(context->thread);
    unlock(context->start_mask);
    continue_translated(context);
    arch_run(context);
}

/* The child of a vfork is about to exec, so it runs natively. It borrows the sleeping parent's
 * context on its way out. */
static void start_vfork(struct context *context, uint64_t new_stack) {
    enter_child(context, new_stack);
    set_signal_mask(context->start_mask);
    arch_aim_at_guest(context, false);
    arch_run(context);
}

/* The middle of a context's stack is free even while its dispatcher runs. */
static long clone_into(struct context *parent, void (*start)(struct context *, uint64_t),
                       struct context *child) {
    return arch_clone(parent->syscall_number, parent->syscall_arguments, start, child,
                      child->stack + sizeof child->stack / 2);
}

static void follow_thread(struct context *context) {
    uint64_t mask = lock();
    struct context *child = acquire_context(-1);
    if (!child) {
        unlock(mask);
        return give_up(context, LOST_TO_MEMORY);
    }
    child->registers = context->registers;
    child->start_mask = mask;
    /* Whether a thread finds warm caches must not depend on which context happens to be idle. */
    child->model_epoch = process.model_epoch - 1;
    long result = child->thread = clone_into(context, start_thread, child);
    if (failed(result)) {
        release_context(child);
        child->occupied = false;
    }
    unlock(mask);
    complete(context, result);
}

static void follow_fork(struct context *context) {
    uint64_t mask = context->start_mask = lock();
    if (!process.children) process.children = map_memory(0, sizeof(struct family), MAP_SHARED);
    if (!process.children || process.ancestor_count == MAX_ANCESTORS) {
        unlock(mask);
        return give_up(context, process.children ? LOST_TO_CLONE : LOST_TO_MEMORY);
    }
    tell_children();
    long result = clone_into(context, start_fork, context);
    if (!failed(result)) {
        ATOMIC_ADD(&process.children->totals[TOTAL_RUNNING_CHILDREN], 1);
        note(TOTAL_RUNNING_CHILDREN, 1);
    }
    unlock(mask);
    complete(context, result);
}

static void run_vfork(struct context *context) {
    struct registers registers = context->registers;
    context->start_mask = block_signals();
    long result = clone_into(context, start_vfork, context);
    context->registers = registers;
    set_signal_mask(context->start_mask);
    if (!failed(result)) note(TOTAL_EXECS, 1);
    complete(context, result);
}

static void follow_clone(struct context *context, uint64_t flags) {
    if (flags & CLONE_THREAD) follow_thread(context);
    else if (!(flags & (CLONE_VM | CLONE_VFORK))) follow_fork(context);
    else if (flags & CLONE_VFORK) run_vfork(context);
    else give_up(context, LOST_TO_CLONE);
}

static void follow_clone3(struct context *context) {
    /* This call reads its argument and then refuses, so it finds a bad pointer safely. */
    const uint64_t *flags = (const uint64_t *)context->syscall_arguments[0];
    if (KERNEL(SYS_rt_sigprocmask, -1, flags, 0, sizeof *flags) == -EFAULT || !flags)
        complete(context, KERNEL(SYS_clone3, flags, context->syscall_arguments[1]));
    else follow_clone(context, *flags);
}

static _Noreturn void end_thread(struct context *context) {
    lock();
    ended_threads[ended_count++ % LENGTH(ended_threads)] = context->thread;
    process.ended_time += read_clock(CLOCK_THREAD_CPUTIME_ID);
    abandon_interrupted(context);
    release_context(context);
    unlock(~0ULL);
    arch_last_syscall(&context->occupied, SYS_exit, context->syscall_arguments[0], 0);
}

void begin_syscall(struct context *context) {
    long number = context->syscall_number = syscall_number(&context->registers);
    long *arguments = context->syscall_arguments;
    for (int i = 0; i < 6; i++) arguments[i] = syscall_argument(&context->registers, i);
    switch (number) {
#ifdef SYS_fork
    case SYS_fork:
        return follow_clone(context, 0);
    case SYS_vfork:
        return follow_clone(context, CLONE_VM | CLONE_VFORK);
#endif
    case SYS_clone:
        return follow_clone(context, arguments[0]);
    case SYS_clone3:
        return follow_clone3(context);
    case SYS_exit:
        end_thread(context);
    case SYS_rt_sigaction:
        return complete(context, change_signal_action(arguments));
    case SYS_rt_sigreturn:
        return return_from_signal(context);
    }
    /* Before and after: other threads must not run old code in between, nor translate it again. */
    forget_affected_code(context);
    if (is_exec(number)) note(TOTAL_EXECS, 1);
    publish(context);
    note(TOTAL_RUNNING_CHILDREN, -1);
    context->in_syscall = true;
    arch_aim_at_syscall(context);
}

void finish_syscall(struct context *context) {
    context->in_syscall = false;
    note(TOTAL_RUNNING_CHILDREN, 1);
    if (is_exec(context->syscall_number)) note(TOTAL_EXECS, -1);
    forget_affected_code(context);
}
