/* For LD_PRELOAD. Accepting fails with ENFILE while the file $ACCEPT_FAILS_WHILE exists. Each
 * failure for want of a descriptor, real or not, adds a byte to the file $ACCEPT_FAILURES. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *flag;
static int failures;

/* Opened at the start, since no descriptor is left when there is something to count. */
__attribute__((constructor)) static void start(void) {
    flag = getenv("ACCEPT_FAILS_WHILE");
    failures = open(getenv("ACCEPT_FAILURES"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

int accept4(int listener, void *address, void *length, int flags) {
    int accepted = -1, error = ENFILE;
    if (access(flag, F_OK) != 0) {
        accepted = syscall(SYS_accept4, listener, address, length, flags);
        error = errno;
    }
    if (accepted < 0 && (error == ENFILE || error == EMFILE) && write(failures, "x", 1) != 1)
        abort();
    errno = error;
    return accepted;
}

int accept(int listener, void *address, void *length) {
    return accept4(listener, address, length, 0);
}
