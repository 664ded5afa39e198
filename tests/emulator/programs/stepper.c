/* An oracle for instruction counts: the CPU's own single-stepping, through ptrace. */
#include <elf.h>
#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "frame.h"

enum { PARENT, STEPPED, TRANSLATED, CANNOT_TRACE };

static unsigned long step(pid_t child) {
    struct user_regs_struct registers;
    int status;
    if (ptrace(PTRACE_SINGLESTEP, child, 0, 0) || waitpid(child, &status, 0) < 0) return 0;
    if (ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &(struct iovec){&registers, sizeof registers}))
        return 0;
    return TRACED_PC(registers);
}

/* Forks two children in the same state. For one, it counts the steps from each odd call of
 * sched_yield to the next; a repeated string instruction, which stays in place, counts once. */
long split(long *counts, long periods) {
    pid_t stepped = fork();
    if (!stepped) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0)) _exit(1);
        raise(SIGSTOP);
        return STEPPED;
    }
    pid_t translated = fork();
    if (!translated) return TRANSLATED;
    waitpid(translated, 0, 0);
    int status;
    waitpid(stepped, &status, 0);
    if (!WIFSTOPPED(status)) return CANNOT_TRACE;
    long markers = 0;
    for (unsigned long pc, last = 0; markers < 2 * periods && (pc = step(stepped)); last = pc) {
        markers += pc == (unsigned long)sched_yield;
        if (markers % 2) counts[markers / 2] += pc != last;
    }
    kill(stepped, SIGKILL);
    waitpid(stepped, 0, 0);
    return PARENT;
}

/* Forks two children in the same state, one after the other, and traces neither. */
long split_untraced(void) {
    for (long role = STEPPED; role <= TRANSLATED; role++) {
        pid_t child = fork();
        if (!child) return role;
        waitpid(child, 0, 0);
    }
    return PARENT;
}
