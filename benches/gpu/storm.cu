// Launches empty kernels as fast as it can: `storm launches THREADS` or `storm graphs THREADS`.
// It takes turns as turns.py describes, and its unit of work is one kernel.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;

constexpr int kKernelsPerBurst = 500;
constexpr int kBurstsPerWait = 4;

__global__ void nothing() {}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "storm: %s\n", cudaGetErrorString(status));
  exit(1);
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Launcher {
  cudaStream_t stream;
  cudaGraphExec_t graph = nullptr;

  explicit Launcher(bool as_graph) {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    if (!as_graph) return;
    cudaGraph_t captured;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    burst();
    check(cudaStreamEndCapture(stream, &captured));
    check(cudaGraphInstantiate(&graph, captured, 0));
  }

  void burst() const {
    if (graph) return check(cudaGraphLaunch(graph, stream));
    for (int i = 0; i < kKernelsPerBurst; i++) nothing<<<1, 32, 0, stream>>>();
  }
};

int main(int argc, char** argv) {
  if (argc != 3 || atoi(argv[2]) < 1) {
    fprintf(stderr, "usage: storm launches|graphs THREADS\n");
    return 2;
  }
  std::vector<Launcher> launchers;
  for (int i = atoi(argv[2]); i > 0; i--) launchers.emplace_back(strcmp(argv[1], "graphs") == 0);

  for (double seconds; scanf("%lf", &seconds) == 1;) {
    std::atomic<long> kernels{0};
    std::vector<std::thread> threads;
    const auto start = Clock::now();
    for (const Launcher& launcher : launchers) {
      threads.emplace_back([&] {
        do {
          for (int i = 0; i < kBurstsPerWait; i++) launcher.burst();
          check(cudaStreamSynchronize(launcher.stream));
          kernels += kBurstsPerWait * kKernelsPerBurst;
        } while (seconds_since(start) < seconds);
      });
    }
    for (std::thread& thread : threads) thread.join();
    printf("turn %ld %.6f\n", kernels.load(), seconds_since(start));
    fflush(stdout);
  }
}
