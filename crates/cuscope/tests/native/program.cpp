// Launches kernels from many kinds of places. Each is named `FUNCTION:LINE` after its own launch.
// With -DPLUGIN it is the library that the program loads.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

extern "C" {
#include "double.h"
}

#define HERE (std::string(__func__) + ":" + std::to_string(__LINE__)).c_str()
#define LAUNCH() double_launch(HERE, 7, 1000)

#ifdef PLUGIN

extern "C" void in_plugin() { LAUNCH(); }

#else

// What nvcc writes for `__global__ void tick(const char*)`.
[[gnu::used, gnu::section(".nvFatBinSegment")]] static const int fat_binary = 0;
[[gnu::noipa]] void __device_stub__Z4tickPKc(const char* name) { double_launch(name, 7, 1000); }
[[gnu::noipa]] void tick(const char* name) {
    __device_stub__Z4tickPKc(name);
    asm volatile("");
}

[[gnu::always_inline]] inline void inlined() { LAUNCH(); }

[[gnu::noipa]] void outer() {
    inlined();
    tick(HERE);
}

// The main thread's stack grows past what was mapped at the first launch.
[[gnu::noipa]] void deep(int depth) {
    volatile char room[100000];
    room[0] = 0;
    if (depth > 0) deep(depth - 1);
    if (depth == 0) LAUNCH();
    room[1] = room[0];
}

[[gnu::noipa]] void in_thread() { LAUNCH(); }

[[gnu::noipa]] void at_exit() {
    LAUNCH();
    cuCtxSynchronize();
}

int main(int count, char**) {
    LAUNCH();
    outer();
    if (count > 1) {
        cuCtxSynchronize();
        printf("%d\n", getpid());
        fflush(stdout);
        getchar();
    }
    outer();
    deep(20);
    std::thread(in_thread).join();
    void* plugin = dlopen("./plugin.so", RTLD_NOW);
    if (!plugin || chdir("/") != 0) return 1;
    reinterpret_cast<void (*)()>(dlsym(plugin, "in_plugin"))();
    atexit(at_exit);
}

#endif
