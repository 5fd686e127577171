// Stands in for libcuda.so.1. Device memory is host memory, and the grid's width picks what the
// "kernel" does.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ADD = 1, FAULT, HANG, CRASH, OVERRUN, CHANGE_INPUT };
enum { ILLEGAL_ADDRESS = 700 };

// As in the real driver, a fault fails every later call of its process.
static int status;

#define DOES_NOTHING(name) int name(void) { return status; }
DOES_NOTHING(cuInit)
DOES_NOTHING(cuDeviceGet)
DOES_NOTHING(cuDevicePrimaryCtxRetain)
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuCtxSynchronize)
DOES_NOTHING(cuModuleLoadData)
DOES_NOTHING(cuModuleGetFunction)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuEventCreate)
DOES_NOTHING(cuEventRecord)
DOES_NOTHING(cuEventSynchronize)
DOES_NOTHING(cuEventDestroy_v2)

int cuEventElapsedTime_v2(float *milliseconds) { *milliseconds = 2; return status; }
int cuGetErrorName(int error, const char **name) { *name = "ILLEGAL_ADDRESS"; return 0; }
int cuMemAlloc_v2(void **address, size_t size) { *address = malloc(size); return status; }
int cuMemFree_v2(void *address) { free(address); return status; }
int cuMemsetD8_v2(void *to, uint8_t value, size_t size) { memset(to, value, size); return status; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return status; }
int cuMemcpyDtoD_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return status; }
int cuDeviceGetName(char *name) { strcpy(name, "Stand-in"); return status; }
int cuDeviceGetAttribute(int *multiprocessors) { *multiprocessors = 4; return status; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { *blocks = 32; return status; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return status; }

int cuLaunchKernelEx(const unsigned *grid, void *function, void **arguments) {
    uint32_t *in = *(uint32_t **)arguments[0], *out = *(uint32_t **)arguments[1];
    switch (grid[0]) {
    case ADD: *out = *in + *(uint32_t *)arguments[2]; break;
    case FAULT: status = ILLEGAL_ADDRESS; break;
    case HANG: sleep(60); break;
    case CRASH: _exit(1);
    case OVERRUN: out[1] = 0; break;
    case CHANGE_INPUT: *in += 1; break;
    }
    return 0;
}
