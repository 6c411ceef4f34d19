// Things that programs do to their own process, and that an injected library must tolerate.
#pragma once
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int files[256], file_count;

// Prints the descriptor too, since programs count on getting the lowest free one.
static void open_file(const char *name) {
  printf("descriptor %d\n", files[file_count++] = open(name, O_WRONLY | O_CREAT | O_APPEND, 0644));
}

static void write_files(void) {
  for (int index = 0; index < file_count; index++) assert(write(files[index], "mine\n", 5) == 5);
}

static void close_descriptors(void) {
  for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  file_count = 0;
}

// Installs a seccomp filter like that of an older container.
static void forbid_private_descriptors(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unshare, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  if (getenv("ALLOW_UNSHARE")) rules[1].k = SYS_close_range;
  assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}));
}

// The function `name` of late.c.
static void *late(const char *name) {
  void *library = dlopen(getenv("LATE_LIBRARY"), RTLD_LAZY);
  assert(library);
  return dlsym(library, name);
}

// The first time, the library's constructor installs the handler.
static void handle_late(const char *style, const char *number) {
  setenv("LATE_STYLE", style, 1), setenv("LATE_SIGNAL", number, 1);
  ((void (*)(const char *, int))late("handle"))(style, atoi(number));
  unsetenv("LATE_STYLE");
}

static void *idle_under_name(void *name) {
  prctl(PR_SET_NAME, name);
  for (;;) pause();
}

static void start_thread(void *(*body)(void *), void *argument) {
  pthread_t thread;
  assert(!pthread_create(&thread, NULL, body, argument));
}

static char *library_to_race;

static void *load_and_unload(void *path) { return dlclose(dlopen(path, RTLD_NOW)), NULL; }

// Replaces libc's function, so that a walk over the loaded objects finds one that is being relocated.
int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
  __typeof__(dl_iterate_phdr) *real = dlsym(RTLD_NEXT, "dl_iterate_phdr");
  if (library_to_race) usleep(5000), start_thread(load_and_unload, library_to_race), usleep(15000);
  return real(visit, data);
}

static void say_statuses(void) {
  for (int status; wait(&status) > 0;) printf("status %#x\n", status & ~0x80);
}

// Moves the environment, and blanks the memory that it was in, as setproctitle does.
static void set_title(void) {
  for (char **entry = environ; *entry; entry++) {
    char *old = *entry;
    *entry = strdup(old), memset(old, 0, strlen(old));
  }
}

static void say_at_exit(void) { printf("at exit\n"); }

// Runs the rest of the script in a new program with a cleaned environment.
static void start_clean(const char *how, char **words) {
  char *nothing[] = {NULL};
  pid_t child;
  if (!strcmp(how, "posix_spawn")) posix_spawn(&child, *words, NULL, NULL, words, nothing);
  else if (!strcmp(how, "clearenv")) clearenv(), execvp(*words, words);
  else if (!strcmp(how, "cuda-only")) unsetenv("CUSCOPE_OUTPUT"), execv(*words, words);
  else if (!vfork()) execve(*words, words, nothing), _exit(99);
  while (wait(NULL) > 0) {}
  exit(0);
}
