// A CUDA program for the test double. Its arguments are a script, whose commands are listed in `run`.
#define _GNU_SOURCE
#include "double.h"
#include "hostile.h"
#include "nccl.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *kernel = "work";
static _Atomic long clock_step_s, launched, signals_seen, storming;
static pthread_t threads[64];
static int thread_count;
static uint64_t graph;
static struct sigaction earlier;

// Stands in for libc's throughout the process, so that a script can step the wall clock.
int clock_gettime(clockid_t clock, struct timespec *now) {
  int status = syscall(SYS_clock_gettime, clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += clock_step_s;
  return status;
}

static void launch(long count) {
  for (; count > 0; count--, launched++) double_launch(kernel, 7, 1000);
}

static void *launch_some(void *count) { return launch((long)count), NULL; }

static void *storm(void *graphs) {
  for (; storming; usleep(1000)) {
    if (graphs) double_launch_graph(kernel, 7, 5), launched += 5;
    else launch(1);
  }
  return NULL;
}

static void start_storm(long count, void *graphs) {
  for (storming = 1; thread_count < count; thread_count++)
    pthread_create(&threads[thread_count], NULL, storm, graphs);
}

// Counts a signal and, as many libraries do, passes it to the handler that was there before.
static void on_signal(int signal) {
  signals_seen++;
  if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN) earlier.sa_handler(signal);
}

// Ends the process by the signal, unless there was a handler before it.
static void on_last_signal(int number) {
  if (earlier.sa_handler == SIG_DFL) signal(number, SIG_DFL), raise(number);
  else earlier.sa_handler(number);
}

static void limit_files(rlim_t bytes) {
  struct rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
  setrlimit(RLIMIT_FSIZE, &limit);
}

static void await_blocked(int signal) {
  sigset_t wanted;
  sigemptyset(&wanted), sigaddset(&wanted, signal);
  sigprocmask(SIG_BLOCK, &wanted, NULL);
  kill(getpid(), signal);
  usleep(100000);
  sigwait(&wanted, &signal);
}

static void await_line(void) {
  printf("%d\n", getpid()), fflush(stdout);
  while (getchar() > '\n') {}
}

static void catch(int signal) {
  sigaction(signal, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, &earlier);
}

static char **after_brace(char **word) {
  while (strcmp(*word++, "}")) {}
  return word;
}

static void run(char *self, char **script);

struct successor { pthread_t ending; char *self, **script; };

static void *run_as_successor(void *argument) {
  struct successor *successor = argument;
  pthread_join(successor->ending, NULL);
  return run(successor->self, successor->script), NULL;
}

// Ends this thread, and runs the rest of the script on another.
static void end_thread(char *self, char **script) {
  struct successor *successor = malloc(sizeof *successor);
  *successor = (struct successor){pthread_self(), self, script};
  start_thread(run_as_successor, successor);
  pthread_exit(NULL);
}

#define IS(name) !strcmp(word, name)
#define TEXT (*script++)
#define NUMBER strtol(TEXT, NULL, 0)
#define AT(index) strtol(script[index], NULL, 0)

static void run(char *self, char **script) {
  struct sigaction found;
  for (const char *word; (word = TEXT); fflush(stdout)) {
    // The GPU.
    if (IS("init")) cuInit(0);
    else if (IS("name")) kernel = TEXT;
    else if (IS("launch")) launch(NUMBER);
    else if (IS("hang")) double_launch(TEXT, 7, DOUBLE_HANG);
    else if (IS("copy")) double_copy_to_device(NUMBER, 7);
    else if (IS("sync")) cuCtxSynchronize();
    else if (IS("device")) double_use_device(NUMBER);
    else if (IS("profiler-start")) cuProfilerStart();
    else if (IS("profiler-stop")) cuProfilerStop();
    else if (IS("drop")) double_drop(NUMBER);
    else if (IS("fatal")) double_fatal(TEXT);
    else if (IS("rival")) double_set_rival(TEXT);
    else if (IS("correlation")) double_set_correlation(NUMBER);
    // Threads.
    else if (IS("launch-elsewhere"))
      pthread_create(threads, NULL, launch_some, (void *)NUMBER), pthread_join(*threads, NULL);
    else if (IS("storm")) start_storm(NUMBER, NULL);
    else if (IS("graph-storm")) start_storm(1, "graphs");
    else if (IS("calm"))
      for (storming = 0; thread_count;) pthread_join(threads[--thread_count], NULL);
    // NVTX.
    else if (IS("push")) nvtxRangePushA(TEXT);
    else if (IS("pop")) nvtxRangePop();
    else if (IS("steps")) for (long left = NUMBER; left--;) nvtxRangePushA("step"), launch(2), nvtxRangePop();
    else if (IS("all-of-nvtx")) use_all_of_nvtx(launch);
    else if (IS("register-strings")) register_strings(NUMBER);
    else if (IS("all-payloads")) use_all_payloads();
    // NCCL.
    else if (IS("comm")) nccl_init(AT(0), AT(1), AT(2)), script += 3;
    else if (IS("split")) nccl_split(AT(0), AT(1)), script += 2;
    else if (IS("allreduce")) nccl_all_reduce(NUMBER);
    else if (IS("broadcast")) nccl_broadcast(AT(0), AT(1)), script += 2;
    else if (IS("send")) nccl_transfer("ncclSend", AT(0), AT(1)), script += 2;
    else if (IS("recv")) nccl_transfer("ncclRecv", AT(0), AT(1)), script += 2;
    else if (IS("group(")) nccl_group(1);
    else if (IS(")")) nccl_group(-1);
    else if (IS("unanswered")) nccl.duration_ns = DOUBLE_HANG;
    else if (IS("capture")) nccl.is_capturing = 1;
    else if (IS("instantiate")) graph = nccl_instantiate();
    else if (IS("replay")) double_replay(graph, 9);
    // Talking with the test. `pause` waits for a line from the test, and does not switch recording off.
    else if (IS("pause")) await_line();
    else if (IS("say")) puts(TEXT);
    else if (IS("say-launched")) printf("%ld\n", (long)launched);
    else if (IS("say-signals")) printf("%ld\n", (long)signals_seen);
    // The process.
    else if (IS("sleep")) usleep(1000 * NUMBER);
    else if (IS("step-clock")) clock_step_s += NUMBER;
    else if (IS("limit-files")) limit_files(NUMBER);
    else if (IS("catch")) catch(NUMBER);
    else if (IS("chain")) sigaction(NUMBER, &(struct sigaction){.sa_handler = on_last_signal}, &earlier);
    else if (IS("borrow-signals")) {
      signal(SIGTERM, signal(SIGTERM, on_signal));
      catch(SIGHUP), sigaction(SIGHUP, &earlier, NULL);
    }
    else if (IS("await-signal")) while (!signals_seen) usleep(1000);
    else if (IS("sigwait")) await_blocked(NUMBER);
    else if (IS("raise")) raise(NUMBER);
    else if (IS("kill")) kill(getpid(), NUMBER);
    else if (IS("uncatch")) signal(NUMBER, SIG_DFL);
    else if (IS("abort")) abort();
    else if (IS("exit")) exit(NUMBER);
    else if (IS("_exit")) _exit(NUMBER);
    else if (IS("fork{")) script = fork() ? after_brace(script) : script;
    else if (IS("}")) _exit(0);
    else if (IS("detach")) close(2);
    else if (IS("wait")) while (wait(NULL) > 0) {}
    else if (IS("exec")) script[-1] = self, execv(self, script - 1);
    else if (IS("ignore")) signal(NUMBER, SIG_IGN);
    else if (IS("kill-group")) kill(0, NUMBER);
    else if (IS("say-action")) printf("default %d\n", (sigaction(NUMBER, NULL, &found), found.sa_handler == SIG_DFL));
    else if (IS("say-statuses")) say_statuses();
    else if (IS("say-at-exit")) atexit(say_at_exit);
    else if (IS("end-thread")) end_thread(self, script);
    else if (IS("idle-thread")) start_thread(idle_under_name, TEXT);
    else if (IS("set-title")) set_title();
    else if (IS("open")) open_file(TEXT);
    else if (IS("write-files")) write_files();
    else if (IS("close-all")) close_descriptors();
    else if (IS("old-container")) forbid_private_descriptors();
    else if (IS("handle-late")) handle_late(script[0], script[1]), script += 2;
    else if (IS("_exit-late")) ((void (*)(int))late("leave"))(NUMBER);
    else if (IS("race-loader")) library_to_race = TEXT;
    else if (IS("start-clean")) word = *script, *script = self, start_clean(word, script);
    else fprintf(stderr, "no such word: %s\n", word), exit(99);
  }
}

int main(int count, char **arguments) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0});
  run(arguments[0], arguments + 1);
}
