// Makes one graph, and then follows the script in its arguments.
#define _GNU_SOURCE
#include "../recording/nvtx.h"
#include "double.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **script) {
  uint64_t graph = double_instantiate("node", 5, 0, 0);
  for (const char *word; (word = *++script); fflush(stdout)) {
    if (!strcmp(word, "replay")) for (int left = atoi(*++script); left--;) double_replay(graph, 7);
    else if (!strcmp(word, "device-graph")) double_instantiate("node", 1, DOUBLE_DEVICE_LAUNCH, 1);
    else if (!strcmp(word, "start")) cuProfilerStart();
    else if (!strcmp(word, "stop")) cuProfilerStop();
    else if (!strcmp(word, "push")) nvtxRangePushA("step");
    else if (!strcmp(word, "pop")) nvtxRangePop();
    else if (!strcmp(word, "pause")) printf("%d\n", getpid()), fflush(stdout), getchar();
    else if (!strcmp(word, "until-input-ends"))
      for (fcntl(0, F_SETFL, O_NONBLOCK); read(0, &count, 1); usleep(1000)) double_replay(graph, 7);
    else return 99;
  }
}
