// A library that the test program loads after CUDA has started, and that handles signals.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct sigaction earlier[NSIG];

static int has_handler(int number) {
  return earlier[number].sa_handler != SIG_DFL && earlier[number].sa_handler != SIG_IGN;
}

// Cleans up, and lets the signal do what it would have done.
static void reraise(int number) {
  write(1, "cleaned up\n", 11);
  if (has_handler(number)) earlier[number].sa_handler(number);
  else if (earlier[number].sa_handler == SIG_DFL) signal(number, SIG_DFL), raise(number);
}

// Notes the signal for an orderly shutdown, and calls any handler that was installed before.
static void note(int number) {
  write(1, "noted\n", 6);
  if (has_handler(number)) earlier[number].sa_handler(number);
}

void handle(const char *style, int number) {
  struct sigaction found;
  sigaction(number, NULL, &found);
  if (found.sa_handler == reraise || found.sa_handler == note) return;
  if (!strcmp(style, "if-unhandled") && found.sa_handler != SIG_DFL) return;
  if (!strcmp(style, "reraise-by-signal")) earlier[number].sa_handler = sysv_signal(number, reraise);
  else sigaction(number, &(struct sigaction){.sa_handler = strcmp(style, "reraise") ? note : reraise}, &earlier[number]);
}

void leave(int status) { _exit(status); }

__attribute__((constructor)) static void on_load(void) {
  if (getenv("LATE_STYLE")) handle(getenv("LATE_STYLE"), atoi(getenv("LATE_SIGNAL")));
}

#ifdef STARTS_CUDA
int cuInit(unsigned flags);
__attribute__((constructor)) static void start_cuda(void) { cuInit(0); }
#endif

#ifdef INTERPOSES
// Acts as a preloaded tool that wraps sigaction, and calls libc through the alias __sigaction.
int __sigaction(int, const struct sigaction *, struct sigaction *);
int sigaction(int number, const struct sigaction *new, struct sigaction *old) { return __sigaction(number, new, old); }
#endif

#ifdef SLOW_TO_RELOCATE
// The loader runs this while it relocates the library, and then writes the result to the offset table.
static void *resolve(void) {
  syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 60000000}, NULL);
  return leave;
}
static void leave_indirectly(int) __attribute__((ifunc("resolve")));
void leave_slowly(int status) { leave_indirectly(status); }
#endif
