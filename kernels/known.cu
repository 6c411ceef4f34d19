// Kernels whose count, length or result is known beforehand.

// Counts its own launches, which gives a count that is independent of the trace.
__global__ void tick(unsigned* launches) {
    if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z == 0) {
        atomicAdd(launches, 1);
    }
}

__device__ unsigned long long now_ns() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void spin(unsigned long long duration_ns) {
    const unsigned long long start = now_ns();
    while (now_ns() - start < duration_ns) {
    }
}

__global__ void increment(float* data, unsigned count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) data[i] += 1.0f;
}
