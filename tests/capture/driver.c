// Stands in for libcuda.so.1 under a program that is being captured. Device memory is host memory,
// and every launch does what `follow` in kernel.ptx does.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, NOT_FOUND = 500, MAJOR = 75, MAX_ALLOCATIONS = 16 };

static struct { uintptr_t start, size; } allocations[MAX_ALLOCATIONS];
static int allocation_count, is_recording;
static uint32_t *bias;

#define DOES_NOTHING(name) int name(void) { return 0; }
DOES_NOTHING(cuCtxGetDevice)
DOES_NOTHING(cuStreamCreate)
DOES_NOTHING(cuStreamQuery)
DOES_NOTHING(cuStreamSynchronize)

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == MAJOR ? 9 : 0; return 0; }
int cuStreamBeginCapture(void) { is_recording = 1; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { *status = is_recording; return 0; }

// As in the real driver, allocations may touch, and no copy may span two of them.
int cuMemcpyAsync(void *to, void *from, size_t size) {
    for (int i = 0; i < allocation_count; i++)
        if (allocations[i].start - 1 - (uintptr_t)from < size - 1) return INVALID_VALUE;
    memcpy(to, from, size);
    return 0;
}

int cuMemAlloc_v2(void **address, size_t size) {
    static _Alignas(256) char pool[1 << 16];
    static size_t used;
    *address = pool + used;
    used += (size + 255) / 256 * 256;
    allocations[allocation_count].start = (uintptr_t)*address;
    allocations[allocation_count++].size = size;
    return 0;
}

// Only the start of a reservation is mapped, as in a pool that grows.
static char reserved[1 << 16];
enum { MAPPED = 256 };
int cuMemAddressReserve(char **address) { *address = reserved; return 0; }

int cuPointerGetAttribute(unsigned *kind, int which, char *address) {
    *kind = (uintptr_t)(address - reserved) < MAPPED;
    return 0;
}

int cuPointerGetAttributes(unsigned count, int *which, uintptr_t **values, uintptr_t address) {
    uintptr_t offset = address - (uintptr_t)reserved;
    if (offset < sizeof reserved) *values[0] = (uintptr_t)reserved, *values[1] = sizeof reserved;
    if (offset < MAPPED) *values[2] = (uintptr_t)reserved, *values[3] = MAPPED;
    for (int i = 0; i < allocation_count; i++)
        if (address - allocations[i].start < allocations[i].size) {
            *values[0] = *values[2] = allocations[i].start;
            *values[1] = *values[3] = allocations[i].size;
        }
    return 0;
}

// A function is its name, and there is one module.
int cuModuleLoadData(uintptr_t *module) { *module = 1; return cuMemAlloc_v2((void **)&bias, 4); }
int cuModuleGetFunction(char **function, void *module, char *name) { *function = name; return 0; }
int cuFuncGetName(char **name, char *function) { *name = function; return 0; }
int cuFuncGetModule(uintptr_t *module) { *module = 1; return 0; }

// Every link gives the file linked.cubin.
int cuLinkCreate_v2(unsigned count, void *keys, void *values, uintptr_t *state) { *state = 1; return 0; }
DOES_NOTHING(cuLinkAddData_v2)

int cuLinkComplete(uintptr_t state, char **cubin) {
    static char bytes[1 << 16];
    return !fread(*cubin = bytes, 1, sizeof bytes, fopen("linked.cubin", "r"));
}

int cuModuleGetGlobal_v2(void **address, size_t *size, void *module, char *name) {
    *address = bias;
    *size = sizeof *bias;
    return strcmp(name, "bias") ? NOT_FOUND : 0;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                   unsigned depth, unsigned shared, void *stream, void **arguments) {
    struct { uint32_t **table; uint32_t step; } *job = arguments[0];
    uint32_t *out = *(uint32_t **)arguments[1];
    for (unsigned i = 0; i < x * width && !is_recording; i++)
        out[i] += job->table[0][i] * job->step + *bias;
    return 0;
}
