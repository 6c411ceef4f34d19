// Creates a CUDA context and exits: normally with `host context`, and through pthread_exit with
// `host pthread_exit`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct sigaction earlier;

static void reraise(int number) {
  if (earlier.sa_handler == SIG_DFL) signal(number, SIG_DFL), raise(number);
  else earlier.sa_handler(number);
}

// For when this file is built as a library, and loaded after CUDA has started.
void handle_sigterm(void) { sigaction(SIGTERM, &(struct sigaction){.sa_handler = reraise}, &earlier); }

static int make_context(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  return ((int (*)(int))dlsym(driver, "cuInit"))(0) ||
         ((int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0);
}

// The dynamic loader holds its lock while this runs.
__attribute__((constructor)) static void on_load(void) {
  if (getenv("START_ON_LOAD") && make_context()) exit(1);
}

int main(int count, char **words) {
  if (make_context()) return 1;
  if (!strcmp(words[1], "pthread_exit")) pthread_exit(NULL);
  return 0;
}
