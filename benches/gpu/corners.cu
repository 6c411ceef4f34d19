// Uses of CUDA that are hard to trace, for corners.py. Each argument is a command that `main` runs.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <cuda_runtime.h>
#include <string>
#include <unistd.h>

extern "C" CUresult cuProfilerStart();
extern "C" CUresult cuProfilerStop();

#define CHECK(call) \
  do { if (int status = (call)) fprintf(stderr, "%s gave %d\n", #call, status), exit(1); } while (0)

__global__ void tick() {}
__global__ void spin(long long cycles) { for (long long start = clock64(); clock64() - start < cycles;) {} }
__global__ void launcher(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }

static cudaStream_t stream;

template <class Work> static cudaGraphExec_t graph_of(unsigned long long flags, Work work) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

static void five_ticks() { for (int left = 5; left--;) tick<<<1, 32, 0, stream>>>(); }
static void on_host() { CHECK(cudaLaunchHostFunc(stream, [](void *) {}, nullptr)); }

static void launch_from_device() {
  cudaGraphExec_t child = graph_of(cudaGraphInstantiateFlagDeviceLaunch, five_ticks);
  CHECK(cudaGraphUpload(child, stream));
  auto parent = [&] { launcher<<<1, 1, 0, stream>>>(child); };
  CHECK(cudaGraphLaunch(graph_of(cudaGraphInstantiateFlagDeviceLaunch, parent), stream));
}

// Fills a green context with one block for each of its multiprocessors, and prints their number.
static void fill_green_context() {
  CUdevResource all, part;
  CUdevResourceDesc description;
  CUgreenCtx green;
  CUcontext primary, context;
  CUstream own;
  CUevent event;
  unsigned groups = 1;
  CHECK(cuCtxGetCurrent(&primary));
  CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CHECK(cuEventRecord(event, stream));
  CHECK(cuCtxWaitEvent(primary, event));
  CHECK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  CHECK(cuDevSmResourceSplitByCount(&part, &groups, &all, nullptr, 0, 16));
  CHECK(cuDevResourceGenerateDesc(&description, &part, 1));
  CHECK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CHECK(cuGreenCtxWaitEvent(green, event));
  CHECK(cuCtxFromGreenCtx(&context, green));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuGreenCtxStreamCreate(&own, green, CU_STREAM_NON_BLOCKING, 0));
  for (int left = 10; left--;) spin<<<part.sm.smCount, 1024, 0, own>>>(1000000);
  CHECK(cuStreamSynchronize(own));
  CHECK(cuCtxSetCurrent(primary));
  printf("%u\n", part.sm.smCount);
}

// A full command buffer is the only kind of overhead whose CUPTI record has data to free.
static void overfill_queue() {
  spin<<<1, 1, 0, stream>>>(1000000000);
  for (int left = 4000; left--;) five_ticks();
}

int main(int, char **script) {
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  cudaGraphExec_t graph = graph_of(0, five_ticks);
  for (; *++script; fflush(stdout)) {
    std::string word = *script;
    if (word == "replay") for (int left = atoi(*++script); left--;) CHECK(cudaGraphLaunch(graph, stream));
    else if (word == "between-host-nodes") graph = graph_of(0, [] { on_host(), five_ticks(), on_host(); });
    else if (word == "start") CHECK(cuProfilerStart());
    else if (word == "stop") CHECK(cuProfilerStop());
    else if (word == "pause") puts("paused"), fflush(stdout), getchar();
    else if (word == "sleep") sleep(atoi(*++script));
    else if (word == "device-graph") launch_from_device();
    else if (word == "green") fill_green_context();
    else if (word == "overfill") overfill_queue();
    else return 99;
    CHECK(cudaGetLastError());
  }
  CHECK(cudaDeviceSynchronize());
}
