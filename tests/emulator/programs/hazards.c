/* Code that a translator could break or miscount. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "frame.h"

long spin(long rounds), load_from(long address), trap(void), fault_in_call(void);
long fault_after_return(void);
extern char faulting_load[], after_faulting_load[], after_trap[];
extern char returning_template[], returning_template_end[];

long call(long (*function)(void)) { return function(); }

/* Writes a function that returns `number`. */
long write_returning(char *code, long number) {
    uint32_t first;
    memcpy(code, returning_template, returning_template_end - returning_template);
    memcpy(&first, code, sizeof first);
    first |= number << RETURNED_SHIFT;
    memcpy(code, &first, sizeof first);
    __builtin___clear_cache(code, code + 64);
    return (long)code;
}

long map(long address, long protection) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return (long)mmap((void *)address, getpagesize(), protection, flags, -1, 0);
}

long protect(void *address, long protection) {
    return mprotect(address, getpagesize(), protection);
}

static char *volatile shared_code;
static volatile long asked, answer;

static void *answer_without_system_calls(void *unused) {
    for (long served = 0; served < 5; served++) {
        while (asked == served) {
        }
        answer = call((void *)shared_code);
    }
    return unused;
}

/* One thread replaces code that another has run, and the other never enters the kernel. */
long replace_under_thread(void) {
    pthread_t thread;
    long sum = 0;
    pthread_create(&thread, 0, answer_without_system_calls, 0);
    for (long number = 1; number <= 5; number++) {
        shared_code = (char *)map((long)shared_code, PROT_READ | PROT_WRITE);
        write_returning(shared_code, number);
        protect(shared_code, PROT_READ | PROT_EXEC);
        answer = 0;
        asked = number;
        while (!answer) sched_yield();
        sum = sum * 10 + answer;
    }
    pthread_join(thread, 0);
    return sum;
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    sigaction(signal,
              &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
}

static void skip_load(int signal, siginfo_t *info, void *frame) {
    if ((char *)FRAME_PC(frame) != faulting_load || signal != SIGSEGV) _exit(99);
    FRAME_RESULT(frame) = (long)info->si_addr + 34;
    FRAME_PC(frame) = (long)after_faulting_load;
}

long handle_faults(void) { return handle(SIGSEGV, skip_load), 0; }

long fault_often(long rounds) {
    long result = 0;
    while (rounds--) result = load_from(8);
    return result;
}

long is_own_handler(void) {
    struct sigaction action;
    sigaction(SIGSEGV, 0, &action);
    return action.sa_sigaction == skip_load;
}

static sigjmp_buf escape;
static volatile long ticks, rounds_in_handler;

static void jump_out(int signal, siginfo_t *info, void *frame) { siglongjmp(escape, 1); }

long jump_from_fault(long rounds) {
    handle(SIGSEGV, jump_out);
    if (!sigsetjmp(escape, 1)) load_from(8);
    return spin(rounds);
}

static void set_timer(long first, long interval) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, interval}, {0, first}}, 0);
}

static long nothing(void) { return 0; }

long jump_from_timer(long rounds, long times) {
    handle(SIGALRM, jump_out);
    for (ticks = 0; ticks < times; ticks++) {
        if (sigsetjmp(escape, 1)) continue;
        set_timer(20, 0);
        for (long (*volatile function)(void) = nothing;;) function();
    }
    return spin(rounds);
}

long handle_by_jumping(void) { return handle(SIGUSR1, jump_out), 0; }

long jump_from_raise(long rounds) {
    if (!sigsetjmp(escape, 1)) raise(SIGUSR1);
    return spin(rounds);
}

static void tick(int signal, siginfo_t *info, void *frame) {
    ticks++;
    spin(rounds_in_handler);
}

long work_in_handler(long rounds) {
    rounds_in_handler = rounds;
    handle(SIGUSR1, tick);
    return raise(SIGUSR1);
}

static long fibonacci(long n) {
    long (*volatile self)(long) = fibonacci;
    return n < 2 ? n : self(n - 1) + fibonacci(n - 2);
}

/* Computes until `wanted` signals have landed wherever they may. Returns the wrong answers. */
long compute_in_storm(long wanted) {
    long wrong = 0;
    rounds_in_handler = 1;
    handle(SIGALRM, tick);
    handle(SIGPROF, tick);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 100}, {0, 100}}, 0);
    for (ticks = 0; ticks < wanted;) {
        set_timer(1 + ticks % 40, 0);
        wrong += fibonacci(17) != 1597 || getppid() <= 0;
    }
    set_timer(0, 0);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
    return wrong;
}

static void wait_for_ticks(int signal, siginfo_t *info, void *frame) {
    for (ticks = 0; ticks < 200;) {
        set_timer(1 + ticks % 8, 0);
        for (int i = 0; i < 20; i++) is_own_handler();
    }
    set_timer(0, 0);
}

/* One handler on the alternate stack is interrupted by another, mostly in system calls. */
long nest_on_alternate_stack(void) {
    rounds_in_handler = 1;
    handle(SIGALRM, tick);
    handle(SIGUSR1, wait_for_ticks);
    return raise(SIGUSR1);
}

long interrupt_sleep(void) {
    rounds_in_handler = 1;
    handle(SIGALRM, tick);
    set_timer(2000, 2000);
    long result = usleep(900000) ? errno : 0;
    set_timer(0, 0);
    return result;
}

static void clean_up(void *cleaned) { *(long *)cleaned = 1; }

static void *wait_for_ever(void *cleaned) {
    pthread_cleanup_push(clean_up, cleaned);
    for (;;) pause();
    pthread_cleanup_pop(0);
}

long cancel_thread(void) {
    pthread_t thread;
    long cleaned = 0;
    pthread_create(&thread, 0, wait_for_ever, &cleaned);
    usleep(20000);
    pthread_cancel(thread);
    pthread_join(thread, 0);
    return cleaned;
}

/* More than earlier counting can have left idle contexts for. */
long start_many_threads(void) {
    static long cleaned;
    pthread_attr_t small;
    pthread_t thread;
    long started = 0;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 19);
    while (started < 100 && !pthread_create(&thread, &small, wait_for_ever, &cleaned)) started++;
    return started;
}

long share_memory_with_child(long rounds) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    pid_t child =
        clone((int (*)(void *))spin, stack + sizeof stack, CLONE_VM | SIGCHLD, (void *)rounds);
    return child > 0 && waitpid(child, 0, 0) == child;
}

long copy(char *to, const char *from, long size) { return (long)memcpy(to, from, size); }

/* Follows pseudo-random indices, for many cache misses that do not depend on addresses. */
long scatter(long *table, long length, long rounds) {
    uint64_t state = 1, sum = 0;
    while (rounds--) {
        state = state * 6364136223846793005 + 1442695040888963407;
        sum += table[(state >> 33) % length];
        table[(state >> 20) % (length / 16)] = sum;
    }
    return sum;
}

/* Branches on a bit of a pseudo-random number, or on a constant if `mask` is 0. */
long branch_on(long mask, long rounds) {
    for (uint64_t state = 1; rounds--; state = state * 6364136223846793005 + 1442695040888963407)
        if (state >> 40 & mask) ticks++;
    return 0;
}

#ifdef __x86_64__
static long seen;

static void add_registers(int signal, siginfo_t *info, void *frame) {
    greg_t *saved = ((ucontext_t *)frame)->uc_mcontext.gregs;
    seen = saved[REG_R10] + saved[REG_R11] + saved[REG_RCX];
    siglongjmp(escape, 1);
}

long registers_at_fault(long after_return) {
    handle(SIGSEGV, add_registers);
    if (!sigsetjmp(escape, 1)) after_return ? fault_after_return() : fault_in_call();
    return seen;
}

static void note_trap(int signal, siginfo_t *info, void *frame) {
    seen = (char *)FRAME_PC(frame) == after_trap ? 42 : 0;
}

long address_at_trap(void) {
    handle(SIGTRAP, note_trap);
    trap();
    return seen;
}
#endif

/* Forks twice, with `between` called in between, and waits for each child. Returns 0 in the first
 * child, 1 in the second and 2 in the parent. No Python runs, so both start in one state. */
long fork_twins(void (*between)(void)) {
    for (long turn = 0; turn < 2; turn++) {
        if (turn) between();
        pid_t child = fork();
        if (!child) return turn;
        waitpid(child, NULL, 0);
    }
    return 2;
}

/* The page faults since the last call. Returning them would change Python's heap with their size. */
void store_new_faults(long *faults) {
    static long earlier;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    *faults = usage.ru_minflt - earlier;
    earlier = usage.ru_minflt;
}
