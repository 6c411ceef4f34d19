// What a test program can make the pretend GPU do. Link it with the double's libcuda.so.1.
//
// Work finishes as soon as it is launched, unless its duration is DOUBLE_HANG. Variables:
//   CUDA_INJECTION64_PATH   loaded and started by cuInit, as the real driver does
//   DOUBLE_DRIVER_VERSION   what cuDriverGetVersion gives (13000)
//   DOUBLE_CUPTI_VERSION    what cuptiGetVersion gives (130001)
//   DOUBLE_MONOTONIC_CLOCK  if set, CUPTI's clock is CLOCK_MONOTONIC_RAW, as on WSL
//   DOUBLE_FAIL             "function=status,…": those functions fail with those statuses
#pragma once
#include <stddef.h>
#include <stdint.h>

#define DOUBLE_HANG (-1)
#define DOUBLE_DEVICES 2
#define DOUBLE_DEVICE_LAUNCH 4

int cuInit(unsigned flags);
int cuProfilerStart(void);
int cuProfilerStop(void);
int cuCtxSynchronize(void);

// Each of these calls cuInit first. A name is copied. Streams are their own ids.
void double_launch(const char *name, uint32_t stream, int64_t duration_ns);
void double_launch_graph(const char *name, uint32_t stream, uint32_t kernels);
// Makes an executable graph with cuGraphInstantiateWithFlags, or with ...WithParams. The only flag
// with a meaning is DOUBLE_DEVICE_LAUNCH.
uint64_t double_instantiate(const char *name, uint32_t kernels, uint64_t flags, int with_params);
// A graph is also built as a capture does it: each of these makes a node, and the next
// double_instantiate takes clones of this thread's nodes for its first kernels, and destroys them.
void double_capture(void);
// The same inside the launch of a kernel, after a node that is no kernel, as NCCL's capture has one.
void double_capture_launch(const char *name);
// Launches it. Like CUPTI 13.0, this raises SIGSEGV if graphs are traced whole now, and were not
// when it was made, or if that is switched meanwhile. A launch whose nodes are not traced moves the
// end of the graph's last traced kernel, if that record has not been delivered.
void double_replay(uint64_t graph, uint32_t stream);
// Has the next replay of a graph with kernels call this between its two callbacks, as if it blocked.
void double_during_next_replay(void (*function)(void));
// How many graphs were traced whole, since the last time this was asked, while they still had the
// timing code that tracing their nodes leaves. A launch with neither kind traced takes it out.
uint32_t double_slowed_runs(void);
// How often whole graphs have been turned on or off. It is odd while they are on.
uint32_t double_graph_switches(void);
// How many graphs have been instantiated and not destroyed.
uint32_t double_live_graphs(void);
void double_copy_to_device(uint64_t bytes, uint32_t stream);
void double_set(uint64_t bytes, uint32_t stream);
void double_allocate(uint64_t address, uint64_t bytes);
void double_free(uint64_t address, uint64_t bytes);
void double_sync_stream(uint32_t stream);
void double_sync_event(uint64_t event);
void double_wait_event(uint32_t stream, uint64_t event);
// The driver call with this callback id and its first two arguments. It does nothing else.
void double_call(uint32_t id, uint64_t first, uint64_t second);
// A runtime call and a driver call that only read something.
void double_getter(void);

// Puts the driver back to before cuInit, as in a new process. Its graphs must not be used again.
void double_unload(void);
// Makes CUPTI's clock CLOCK_MONOTONIC_RAW, or with 0 the wall clock again.
void double_use_monotonic_clock(int monotonic);
// Sets the device of this thread's work.
void double_use_device(uint32_t ordinal);
// Lets every hung kernel finish.
void double_release(void);
// Adds an activity struct as it is, whether or not its kind is enabled.
void double_activity(const void *bytes, size_t size);
// Drops the next `count` activity records, and reports them as dropped.
void double_drop(uint32_t count);
// Has CUPTI announce a fatal error.
void double_fatal(const char *message);
// Sets the next correlation id.
void double_set_correlation(uint32_t id);
// Has `function` fail with `status` from now on, or succeed again if that is 0.
void double_fail(const char *function, int status);
// Acts as another profiler that holds the subscriber, or with NULL as none.
void double_set_rival(const char *name);
// How many activity kinds, callbacks and subscribers are on, and buffers held.
uint32_t double_in_use(void);
