// Makes a CUDA context, and ends: `host context` as usual, and `host pthread_exit` by that call.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static struct sigaction earlier;

static void reraise(int number) {
  if (earlier.sa_handler == SIG_DFL) signal(number, SIG_DFL), raise(number);
  else earlier.sa_handler(number);
}

// For when this file is built as a library, and loaded after CUDA has started.
void handle_sigterm(void) { sigaction(SIGTERM, &(struct sigaction){.sa_handler = reraise}, &earlier); }

int main(int count, char **words) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context;
  if (((int (*)(int))dlsym(driver, "cuInit"))(0)) return 1;
  if (((int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 0)) return 2;
  if (!strcmp(words[1], "pthread_exit")) pthread_exit(NULL);
  return 0;
}
