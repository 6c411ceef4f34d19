// Kernels whose bytes, instructions and stalls are known, for checking hardware counters.

__device__ unsigned long long thread_index() {
    return blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x;
}

// Each thread reads 16 bytes and writes them, with one load and one store.
__global__ void copy(const float4* from, float4* to) {
    to[thread_index()] = from[thread_index()];
}

// Each thread runs 1024 FMAs a round, so that the loop's own instructions are under 1% of all.
__global__ void fma_loop(float* sink, float factor, unsigned rounds) {
    float a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3;
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) {
#pragma unroll
        for (int step = 0; step < 256; step++) {
            a = fmaf(a, factor, factor);
            b = fmaf(b, factor, factor);
            c = fmaf(c, factor, factor);
            d = fmaf(d, factor, factor);
        }
    }
    if (a + b + c + d == -1) *sink = a;
}

// Each warp runs 64 half-precision matrix multiplications a round, one instruction each.
__global__ void tensor_loop(float* sink, unsigned operand, unsigned rounds) {
    float sums[4][4] = {};
#pragma unroll 1
    for (unsigned round = 0; round < rounds; round++) {
#pragma unroll
        for (int step = 0; step < 64; step++) {
            float* sum = sums[step % 4];
            asm volatile(
                "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                " {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
                : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                : "r"(operand), "r"(operand + step % 4));
        }
    }
    if (sums[0][0] + sums[1][1] + sums[2][2] + sums[3][3] == -1) *sink = 1;
}

// Reads MiB mebibytes, 16 bytes a thread, and writes nothing. The size is in the name so that a
// report shows the truth beside its estimate.
template <int MiB> __global__ void read(const float4* from, unsigned long long skip, float* sink) {
    float4 value = from[skip + thread_index()];
    if (value.x + value.y + value.z + value.w == -1) *sink = MiB;
}

// Touches no memory for `ns` nanoseconds.
__global__ void idle(unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < ns);
}

// Each load needs the result of the one before, so the warps do little but wait for memory.
__global__ void chase(const unsigned* next, unsigned mask, unsigned steps, float* sink) {
    unsigned at = thread_index() * 40503u & mask;
#pragma unroll 1
    for (unsigned step = 0; step < steps; step++) {
        at = (next[at] + at * 1664525u + 1013904223u) & mask;  // the chasing load
    }
    if (at == steps) *sink = 1;
}
