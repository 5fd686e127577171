// Stands in for libcuda.so.1, with GPUs of the architectures that $GPUS lists. It assembles nothing:
// each image that it is given becomes the file `got.N`.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAJOR = 75, WRAPPER = 0x466243b1, FATBIN = 0xba55ed50, ELF = 0x464c457f };

static int keep(const char *image) {
    static int count;
    const uint64_t *wide = (const uint64_t *)image;
    const uint16_t *half = (const uint16_t *)image;
    size_t size = strlen(image);
    if (*(uint32_t *)image == WRAPPER) {
        for (char **object = (char **)wide[2]; object && *object; object++) keep(*object);
        return wide[2] ? 0 : keep((char *)wide[1]);
    } else if (*(uint32_t *)image == FATBIN) {
        size = 16 + wide[1];
    } else if (*(uint32_t *)image == ELF) {
        size_t segments = wide[4] + half[27] * half[28], sections = wide[5] + half[29] * half[30];
        size = segments > sections ? segments : sections;
    }
    char name[16];
    sprintf(name, "got.%d", ++count);
    FILE *file = fopen(name, "w");
    return fwrite(image, size, 1, file) != 1 || fclose(file);
}

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = (strlen(getenv("GPUS")) + 1) / 3; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }

int cuDeviceGetAttribute(int *value, int which, int device) {
    int number = atoi(getenv("GPUS") + 3 * device);
    *value = which == MAJOR ? number / 10 : number % 10;
    return 0;
}

int cuModuleLoad(void *module, char *path) { return 0; }
int cuModuleLoadDataEx(void *module, char *image) { return keep(image); }
int cuLibraryLoadData(void *library, char *image) { return keep(image); }
int cuLinkCreate_v2(unsigned count, void *keys, void *values, long *state) { *state = 1; return 0; }
int cuLinkAddData_v2(long state, int kind, char *image) { return keep(image); }
int cuLinkComplete(long state, char **cubin) { *cubin = "none"; return 0; }

// As in the real driver, these are not the functions that a preloaded library replaces by name.
int cuGetProcAddress_v2(char *name, void **function) {
    *function = !strcmp(name, "cuLibraryLoadData") ? (void *)cuLibraryLoadData
              : !strcmp(name, "cuLinkCreate")      ? (void *)cuLinkCreate_v2
              : !strcmp(name, "cuLinkAddData")     ? (void *)cuLinkAddData_v2
                                                   : (void *)cuLinkComplete;
    return 0;
}
