// Keeps the GPU's queue full for three seconds and then ends abnormally: `busy MICROSECONDS ENDING`.
// ENDING is _exit, abort, trap, hang, or a signal's number. It prints how many kernels had finished.
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kBusyFor{3};
constexpr long kHangNs = 8'000'000'000;

__device__ void spin(long nanoseconds) {
  long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}

__global__ void work(long nanoseconds, long serial, volatile long* finished) {
  spin(nanoseconds);
  *finished = serial;
}

__global__ void stuck() { spin(kHangNs); }
__global__ void trap() { __trap(); }

int main(int argc, char** argv) {
  if (argc != 3) return fprintf(stderr, "usage: busy MICROSECONDS ENDING\n"), 2;
  const std::string ending = argv[2];
  long* finished;
  if (cudaMallocHost(&finished, sizeof *finished) != cudaSuccess) return 1;
  // Loading a kernel waits for the GPU, so the last ones are loaded first.
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, stuck);
  cudaFuncGetAttributes(&attributes, trap);

  const auto start = Clock::now();
  for (long serial = 1; Clock::now() - start < kBusyFor; serial++) {
    work<<<1, 1>>>(1000 * atol(argv[1]), serial, finished);
  }
  if (ending == "hang") cudaDeviceSynchronize(), stuck<<<1, 1>>>();
  if (ending == "trap") trap<<<1, 1>>>(), cudaDeviceSynchronize();
  printf("%ld %f\n", *finished, std::chrono::duration<double>(Clock::now() - start).count());
  fflush(stdout);

  if (ending == "hang") return cudaDeviceSynchronize();
  if (ending == "trap") return 1;
  if (ending == "_exit") _exit(0);
  if (ending == "abort") abort();
  raise(atoi(argv[2]));
}
