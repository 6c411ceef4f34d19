// Stresses a tracer that switches between tracing whole graphs and tracing their nodes:
// `switches LAUNCHES`. Four threads each launch a graph that many times. Meanwhile other threads
// launch single kernels, and capture, update and destroy graphs. It prints what it launched, and
// fails if a call does or if any kernel ran more or less often than that.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int kNodes = 8;

__device__ unsigned long long runs[3];
__global__ void node() { atomicAdd(&runs[0], 1); }
__global__ void single() { atomicAdd(&runs[1], 1); }

// Waits for the host, for 2 s at most, and counts it if that was not enough.
__global__ void waits_for_host(volatile int* flag) {
  for (int naps = 0; !*flag; naps++) {
    if (naps == 2000) return (void)atomicAdd(&runs[2], 1);
    __nanosleep(1000000);
  }
}

#define CHECK(call) \
  if (cudaError_t status = call) fprintf(stderr, #call ": %s\n", cudaGetErrorString(status)), exit(1)

cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// A global capture forbids most calls on other threads, unless those relax their own mode.
cudaGraph_t capture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, mode));
  for (int i = 0; i < kNodes; i++) node<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraphExec_t new_graph(cudaStream_t stream) {
  cudaGraphExec_t executable;
  cudaGraph_t graph = capture(stream, cudaStreamCaptureModeThreadLocal);
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return executable;
}

std::atomic<long> launches{0}, singles{0};

void launch(cudaGraphExec_t graph, cudaStream_t stream, int times) {
  for (int i = 0; i < times; i++, launches++) CHECK(cudaGraphLaunch(graph, stream));
}

// A tracer's own calls must neither wait for the GPU nor break a capture, on any kind of stream.
void launch_in_awkward_places() {
  int* flag;
  CHECK(cudaMallocHost(&flag, sizeof *flag));
  cudaStream_t other = new_stream();
  for (cudaStream_t stream : {new_stream(), cudaStreamLegacy, cudaStreamPerThread}) {
    cudaGraphExec_t graph = new_graph(other);
    launch(graph, stream, 1);
    *flag = 0;
    waits_for_host<<<1, 1, 0, stream>>>(flag);
    launch(graph, stream, 60);
    CHECK(cudaGraphExecDestroy(graph));
    *flag = 1;
    CHECK(cudaDeviceSynchronize());

    graph = new_graph(other);
    launch(graph, stream, 1);
    cudaGraph_t captured;
    CHECK(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
    std::thread([&] { launch(graph, stream, 60); }).join();
    CHECK(cudaStreamEndCapture(other, &captured));
    CHECK(cudaDeviceSynchronize());
  }
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: switches LAUNCHES\n"), 2;
  launch_in_awkward_places();

  std::atomic<int> launchers{4};
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) {
    threads.emplace_back([&, stream = new_stream()] {
      cudaGraphExec_t graph = new_graph(stream);
      for (int left = atoi(argv[1]); left > 0; left -= 10) {
        launch(graph, stream, 10);
        CHECK(cudaStreamSynchronize(stream));
      }
      launchers--;
    });
  }
  threads.emplace_back([&, stream = new_stream()] {
    while (launchers) {
      for (int i = 0; i < 10; i++, singles++) single<<<1, 1, 0, stream>>>();
      CHECK(cudaStreamSynchronize(stream));
    }
  });
  threads.emplace_back([&, stream = new_stream()] {
    while (launchers) {
      cudaGraphExec_t graph = new_graph(stream);
      launch(graph, stream, 30);
      cudaGraphExecUpdateResultInfo result;
      cudaGraph_t newer = capture(stream, cudaStreamCaptureModeThreadLocal);
      CHECK(cudaGraphExecUpdate(graph, newer, &result));
      launch(graph, stream, 30);
      CHECK(cudaGraphExecDestroy(graph));
      CHECK(cudaGraphDestroy(newer));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  });
  for (std::thread& thread : threads) thread.join();

  unsigned long long ran[3];
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpyFromSymbol(ran, runs, sizeof ran));
  printf("%ld %d %ld\n", launches.load(), kNodes, singles.load());
  if (ran[2]) fprintf(stderr, "a launch waited for the GPU\n");
  return ran[0] != launches * kNodes || ran[1] != singles || ran[2];
}
