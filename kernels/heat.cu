// A small simulation of heat on a square plate: the workload of the demo.

namespace heat {

// Moves each inner cell towards the mean of its neighbours.
__global__ void diffuse(const float* from, float* to, unsigned side) {
    const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= side || y >= side) return;
    const unsigned i = y * side + x;
    const bool edge = x == 0 || y == 0 || x == side - 1 || y == side - 1;
    to[i] = edge ? from[i] : 0.25f * (from[i - 1] + from[i + 1] + from[i - side] + from[i + side]);
}

// Adds the sources of heat, which repeat across the plate.
__global__ void warm(float* plate, unsigned cells, const float* sources, unsigned count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < cells) plate[i] += sources[i % count];
}

// Adds up the plate into `sum`.
template <int THREADS>
__global__ void total(const float* plate, unsigned cells, float* sum) {
    __shared__ float partial[THREADS];
    float own = 0;
    for (unsigned i = blockIdx.x * THREADS + threadIdx.x; i < cells; i += gridDim.x * THREADS) {
        own += plate[i];
    }
    partial[threadIdx.x] = own;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) atomicAdd(sum, partial[0]);
}

// Copies the first `count` cells to memory that the host reads.
__global__ void snapshot(const float* plate, float* picture, unsigned count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) picture[i] = plate[i];
}

}  // namespace heat
