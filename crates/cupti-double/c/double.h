// What a test program can make the simulated GPU do. Link it with the double's libcuda.so.1.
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

// Each of these functions calls cuInit first. Names are copied. A stream's handle is its id.
void double_launch(const char *name, uint32_t stream, int64_t duration_ns);
void double_launch_graph(const char *name, uint32_t stream, uint32_t kernels);
// Makes an executable graph with cuGraphInstantiateWithFlags, or with ...WithParams. The only flag
// with a meaning is DOUBLE_DEVICE_LAUNCH.
uint64_t double_instantiate(const char *name, uint32_t kernels, uint64_t flags, int with_params);
// Simulates stream capture. Each call creates one graph node. The next double_instantiate on this
// thread clones those nodes for its first kernels, and destroys the originals.
void double_capture(void);
// Like double_capture, but creates the node inside a kernel launch call, and after a node that is
// not a kernel. NCCL's captures look like that.
void double_capture_launch(const char *name);
// Launches an executable graph, and reproduces two faults of CUPTI 13.0:
// - It raises SIGSEGV if whole-graph tracing is on now but was off when the graph was
//   instantiated, or if whole-graph tracing is switched during the launch.
// - A launch whose nodes are not traced overwrites the end time of the graph's last traced
//   kernel, if that record has not been delivered.
void double_replay(uint64_t graph, uint32_t stream);
// Makes the next launch of a graph with kernels call `function` between its enter and exit
// callbacks. That simulates a launch that blocks.
void double_during_next_replay(void (*function)(void));
// Tracing a graph's nodes leaves timing code in the graph, which slows later runs. A launch that is
// traced neither whole nor by node removes it. This returns how many runs were traced whole while
// they still had that code, since the last call.
uint32_t double_slowed_runs(void);
// How often whole-graph tracing has been turned on or off. The count is odd while it is on.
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
// Simulates the driver call with this callback id and these first two arguments. The call has no
// other effect.
void double_call(uint32_t id, uint64_t first, uint64_t second);
// Makes one runtime call and one driver call that only query state.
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
// Makes CUPTI report a fatal error.
void double_fatal(const char *message);
// Sets the next correlation id.
void double_set_correlation(uint32_t id);
// Makes `function` return `status` from now on, or succeed again if `status` is 0. Some names, such
// as double_no_devices, are not functions but switches of the double, and `status` is their value.
// Each switch is described where it is read.
void double_fail(const char *function, int status);
// Simulates another profiler that holds CUPTI's only subscriber. NULL removes that profiler.
void double_set_rival(const char *name);
// How many activity kinds, callbacks and subscribers are on, and buffers held.
uint32_t double_in_use(void);
