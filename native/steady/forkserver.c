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
#include "pages.h"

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

/* The two descriptors that come with a request. */
struct request {
    int channel; /* the child's */
    int news;    /* takes its pid, and later its wait status */
};

/* Returns 0 once the other side has hung up. */
static int receive_request(int channel, struct request *request) {
    char byte;
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof *request)];
    } control;
    struct iovec data = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) <= 0 ||
        !CMSG_FIRSTHDR(&message) || control.header.cmsg_len != CMSG_LEN(sizeof *request))
        return 0;
    memcpy(request, CMSG_DATA(&control.header), sizeof *request);
    return 1;
}

static void send_number(int news, int number) {
    /* The other side may have lost interest. */
    TEMP_FAILURE_RETRY(send(news, &number, sizeof number, MSG_NOSIGNAL));
}

static void wait_and_clear_group(pid_t child, int news) {
    siginfo_t ignored;
    int status;
    if (child > 0) {
        /* Reaping last keeps the group's id from being reused before the kill. */
        TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child, &ignored, WEXITED | WNOWAIT));
        kill(-child, SIGKILL);
        if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child)
            send_number(news, status);
    }
    if (news >= 0)
        close(news);
}

int steady_serve_forks(int channel, uintptr_t before_fork) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyOS_BeforeFork();
    pid_t previous = 0;
    int previous_news = -1;
    for (struct request request; receive_request(channel, &request);) {
        if (before_fork)
            ((void (*)(void))before_fork)();
        pid_t child = fork();
        if (child == 0) {
            setpgid(0, 0);
            steady_die_with_parent();
            dup3(request.channel, channel, O_CLOEXEC);
            close(request.channel);
            close(request.news);
            close(previous_news);
            copy_written_pages();
            PyOS_AfterFork_Child();
            PyGILState_Release(gil);
            return 1;
        }
        int outcome = child < 0 ? -errno : child;
        if (child > 0)
            setpgid(child, child);
        send_number(request.news, outcome);
        close(request.channel);
        wait_and_clear_group(previous, previous_news);
        previous = child;
        previous_news = request.news;
    }
    wait_and_clear_group(previous, previous_news);
    PyOS_AfterFork_Parent();
    PyGILState_Release(gil);
    return 0;
}
