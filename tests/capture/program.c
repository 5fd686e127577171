// Launches `follow` three times, and once more into a graph. It finds the driver as frameworks do.
// If there is a linked.cubin, the module goes through the driver's linker.

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#define CALL(name, ...) ((int (*)())dlsym(driver, #name))(__VA_ARGS__)

enum { BLOCKS = 4, THREADS = 32, STATUS = 7 };

int main(int count, char **words) {
    static _Alignas(8) char image[1 << 16];
    fread(image, 1, sizeof image - 1, fopen(words[1], "r"));
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *module, *follow, *in_graph;
    uint32_t *in, *out, *bias, **table;
    size_t size;
    void *loaded = image, *link;
    if (fopen("linked.cubin", "r")) {
        CALL(cuLinkCreate_v2, 0, NULL, NULL, &link);
        CALL(cuLinkAddData_v2, link, 1, image, sizeof image, "kernel", 0, NULL, NULL);
        CALL(cuLinkComplete, link, &loaded, &size);
    }
    CALL(cuModuleLoadData, &module, loaded);
    CALL(cuModuleGetFunction, &follow, module, "follow");
    CALL(cuModuleGetFunction, &in_graph, module, "in_graph");
    CALL(cuModuleGetGlobal_v2, &bias, &size, module, "bias");
    CALL(cuMemAlloc_v2, &in, (size_t)4096);
    CALL(cuMemAlloc_v2, &table, 2 * sizeof *table);
    CALL(cuMemAddressReserve, &table[1]);
    table[1] += 1024;  // This is no memory.
    CALL(cuMemAlloc_v2, &out, (size_t)4 * BLOCKS * THREADS);
    for (int i = 0; i < 1024; i++) in[i] = i;
    *table = in + 3;
    *bias = 100;

    struct { uint32_t **table; uint32_t step; } job = {table, 0};
    void *arguments[] = {&job, &out};
    for (job.step = 1; job.step <= 3; job.step++)
        CALL(cuLaunchKernel, follow, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL);
    CALL(cuStreamBeginCapture);
    CALL(cuLaunchKernel, in_graph, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
    printf("%u\n", out[1]);
    return count > 2 ? STATUS : 0;
}
