// Kernels that take set amounts of registers and shared memory.

// Keeps VALUES floats live at once and declares SHARED_BYTES. With no rounds it touches no memory,
// which the compiler cannot know.
template <int VALUES, int SHARED_BYTES>
__global__ void hold(float* data, int rounds) {
    if (rounds == 0) return;
    float values[VALUES];
#pragma unroll
    for (int i = 0; i < VALUES; i++) values[i] = data[i * blockDim.x + threadIdx.x];
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < VALUES; i++) values[i] = fmaf(values[i], values[(i + 1) % VALUES], 1.0f);
    }
    if constexpr (SHARED_BYTES > 0) {
        __shared__ volatile char scratch[SHARED_BYTES];
        scratch[threadIdx.x % SHARED_BYTES] = values[0];
        __syncthreads();
        values[0] += scratch[rounds % SHARED_BYTES];
    }
#pragma unroll
    for (int i = 0; i < VALUES; i++) data[i * blockDim.x + threadIdx.x] = values[i];
}

// Clusters came with compute capability 9.0.
#if __CUDA_ARCH__ >= 900
#define CLUSTER __cluster_dims__(2, 2, 1)
#else
#define CLUSTER
#endif

__global__ void CLUSTER clustered() {}
