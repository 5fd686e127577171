// load WAY FILE [KEY=VALUE]...: hands a file to the driver under those options of its JIT, and prints
// the logs. Each way finds the driver's functions as some real program does.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int (*Function)();

int cuModuleLoad();

static Function by_handle(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

static Function by_version(const char *name, int version) {
    Function function;
    by_handle("cuGetProcAddress_v2")(name, &function, version, 0L, NULL);
    return function;
}

int main(int word_count, char **words) {
    static char info[256], errors[64];
    char *image = calloc(1, 1 << 16);
    size_t size = fread(image, 1, 1 << 16, fopen(words[2], "r"));
    int keys[16] = {3, 4, 5, 6}, count = 4, status;
    uintptr_t values[16] = {(uintptr_t)info, sizeof info, (uintptr_t)errors, sizeof errors};
    for (int index = 3; index < word_count; index++, count++)
        sscanf(words[index], "%d=%lu", keys + count, values + count);

    void *handle, *objects[] = {image, NULL};
    uint64_t empty[] = {0x00100001ba55ed50, 0};
    struct { uint32_t magic, version; void *fatbin, *objects; } wrapper = {0x466243b1, 1, image},
                                                                linked = {0x466243b1, 2, empty, objects};
    if (!strcmp(words[1], "file")) {
        status = cuModuleLoad(&handle, words[2]);
    } else if (!strcmp(words[1], "module")) {
        status = by_handle("cuModuleLoadDataEx")(&handle, image, count, keys, values);
    } else if (!strcmp(words[1], "link")) {
        by_version("cuLinkCreate", 6050)(count, keys, values, &handle);
        status = by_version("cuLinkAddData", 6050)(handle, 1, image, size + 1, "name", 0, NULL, NULL);
        if (!status) by_version("cuLinkComplete", 5050)(handle, &objects[0], &size);
    } else {
        void *given = strcmp(words[1], "objects") ? &wrapper : &linked;
        status = by_version("cuLibraryLoadData", 12000)(&handle, given, keys, values, count, NULL, NULL, 0);
    }
    printf("%s%s", info, errors);
    return status;
}
