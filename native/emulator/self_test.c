/* Counts a known loop in a child, so that a machine that cannot run translations loses only that.
 */
#include <sys/resource.h>
#include <signal.h>
#include <sys/wait.h>

#include "arch.h"

enum { ROUNDS = 100, PASSED = 0, MISCOUNTED = 1 };

static __attribute__((noinline)) int64_t count(struct counter *counter, uint64_t rounds) {
    emulator_reset(counter);
    arch_request(enable_counter, counter);
    arch_known_loop(rounds);
    arch_request(disable_counter, counter);
    return counter->totals[TOTAL_INSTRUCTIONS];
}

static int run(void) {
    static struct counter counter = {.features = COUNT_INSTRUCTIONS};
    /* A crash here is an answer: no handler should report it, and no core should be dumped. */
    block_signals();
    KERNEL(SYS_prlimit64, 0, RLIMIT_CORE, &(struct rlimit){0});
    emulator_open(&counter);
    int64_t few = count(&counter, 1), many = count(&counter, 1 + ROUNDS);
    for (int total = LOST_TO_INSTRUCTION; total < LOST_TO_THREAD_LIST; total++)
        if (counter.totals[total]) return total;
    return many - few == ROUNDS * KNOWN_LOOP_COST ? PASSED : MISCOUNTED;
}

int emulator_self_test(void) {
    /* With no exit signal, the application's SIGCHLD handler and its waits never see this child. */
    long child = KERNEL(SYS_clone, 0), waited;
    /* User-mode QEMU knows only the ordinary fork. */
    if (child == -EINVAL) child = KERNEL(SYS_clone, SIGCHLD);
    if (failed(child)) return LOST_TO_CLONE;
    if (!child) KERNEL(SYS_exit_group, run());
    int status = 0;
    do waited = KERNEL(SYS_wait4, child, &status, __WALL);
    while (waited == -EINTR);
    if (failed(waited)) return LOST_TO_CLONE;
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}
