// compile FILE OPTION...: NVRTC compiles the file, and what it gives becomes FILE.cubin and so on.
// compile link WORD...: nvJitLink links the files among the words into link.cubin.
// Both print their logs. With BY_NAME the libraries are opened, and otherwise they are linked.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <nvJitLink.h>
#include <nvrtc.h>
#include <stdio.h>
#include <string.h>

#ifdef BY_NAME
// As CUDA's Python bindings do, it first asks whether the function is there already.
static void *find(const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    return found ?: dlsym(dlopen(name[2] == 'J' ? "libnvJitLink.so.13" : "libnvrtc.so.13", RTLD_NOW), name);
}
#define CALL(name, ...) ((__typeof__(&name))find(#name))(__VA_ARGS__)
#else
#define CALL(name, ...) name(__VA_ARGS__)
#endif

static char buffer[1 << 20];
static size_t size;

#define FETCH(name, handle) (!CALL(name##Size, handle, &size) && size > 1 && !CALL(name, handle, buffer))

static void save(const char *stem, const char *extension) {
    char name[64];
    sprintf(name, "%s.%s", stem, extension);
    FILE *file = fopen(name, "w");
    fwrite(buffer, 1, size, file);
    fclose(file);
}

static int compile(const char *path, int count, const char **options) {
    nvrtcProgram program;
    fread(buffer, 1, sizeof buffer, fopen(path, "r"));
    CALL(nvrtcCreateProgram, &program, buffer, path, 0, NULL, NULL);
    int status = CALL(nvrtcCompileProgram, program, count, options);
    if (FETCH(nvrtcGetProgramLog, program)) fputs(buffer, stdout);
    if (FETCH(nvrtcGetPTX, program)) size--, save(path, "ptx");
    if (FETCH(nvrtcGetCUBIN, program)) save(path, "cubin");
    if (FETCH(nvrtcGetLTOIR, program)) save(path, "lto");
    return CALL(nvrtcDestroyProgram, &program) ?: status;
}

static int link_all(int count, const char **words) {
    nvJitLinkHandle link;
    int index = 0;
    while (words[index][0] == '-') index++;
    int status = CALL(nvJitLinkCreate, &link, index, words);
    for (; index < count && !status; index++)
        status = CALL(nvJitLinkAddFile, link, NVJITLINK_INPUT_ANY, words[index]);
    status = status ?: CALL(nvJitLinkComplete, link);
    if (FETCH(nvJitLinkGetInfoLog, link)) fputs(buffer, stdout);
    if (FETCH(nvJitLinkGetErrorLog, link)) fputs(buffer, stdout);
    if (!status && FETCH(nvJitLinkGetLinkedCubin, link)) save("link", "cubin");
    return CALL(nvJitLinkDestroy, &link) ?: status;
}

int main(int count, const char **words) {
    return strcmp(words[1], "link") ? compile(words[1], count - 2, words + 2) : link_all(count - 2, words + 2);
}
