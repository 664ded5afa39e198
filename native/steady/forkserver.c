/* A fork server whose loop runs no Python. The interpreter in the parent stays bit for bit the
   same between forks, so a test's count cannot depend on how many were measured before it. */
#include <Python.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api.h"

#define QUERY_PERSONALITY 0xffffffff

int steady_fix_addresses(void) {
    int current = personality(QUERY_PERSONALITY);
    return current < 0 ? current : personality((unsigned)current | ADDR_NO_RANDOMIZE);
}

void steady_restore_personality(int previous) {
    if (previous >= 0)
        personality((unsigned)previous);
}

void steady_die_with_parent(void) { prctl(PR_SET_PDEATHSIG, SIGKILL); }

/* Returns -1 once the other side has hung up. */
static int receive_descriptor(int channel) {
    char byte;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec data = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) <= 0 ||
        !CMSG_FIRSTHDR(&message))
        return -1;
    int descriptor;
    memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    return descriptor;
}

static void send_number(int channel, int number) {
    /* If the other side has left, the next receive says so. */
    TEMP_FAILURE_RETRY(send(channel, &number, sizeof number, MSG_NOSIGNAL));
}

static int wait_and_clear_group(pid_t child) {
    siginfo_t ignored;
    int status = 0;
    /* Reaping last keeps the group's id from being reused before the kill. */
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child, &ignored, WEXITED | WNOWAIT));
    kill(-child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status;
}

int steady_serve_forks(int channel, uintptr_t before_fork) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyOS_BeforeFork();
    for (int descriptor; (descriptor = receive_descriptor(channel)) >= 0;) {
        if (before_fork)
            ((void (*)(void))before_fork)();
        pid_t child = fork();
        if (child == 0) {
            setpgid(0, 0);
            steady_die_with_parent();
            dup3(descriptor, channel, O_CLOEXEC);
            close(descriptor);
            PyOS_AfterFork_Child();
            PyGILState_Release(gil);
            return 1;
        }
        send_number(channel, child < 0 ? -errno : child);
        close(descriptor);
        if (child > 0) {
            setpgid(child, child);
            send_number(channel, wait_and_clear_group(child));
        }
    }
    PyOS_AfterFork_Parent();
    PyGILState_Release(gil);
    return 0;
}
