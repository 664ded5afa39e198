/* A handler for the functions of aarch64.S that give every register a value of its own. */
#include <signal.h>
#include <ucontext.h>

static long handled, wrong;

static void check_and_skip(int signal, siginfo_t *info, void *frame) {
    mcontext_t *state = &((ucontext_t *)frame)->uc_mcontext;
    handled++;
    for (int reg = signal == SIGUSR1 ? 9 : 0; reg <= 30; reg++)
        wrong += state->regs[reg] != reg + 100;
    if (signal == SIGTRAP) wrong += info->si_addr != (void *)state->pc;
    state->pc += 4;
}

long run_with_handler(long (*function)(void)) {
    const int signals[] = {SIGSEGV, SIGBUS, SIGTRAP, SIGUSR1};
    struct sigaction action = {.sa_sigaction = check_and_skip, .sa_flags = SA_SIGINFO};
    for (int i = 0; i < 4; i++) sigaction(signals[i], &action, 0);
    handled = wrong = 0;
    long result = function();
    return handled == 1 && !wrong ? result : -1;
}
