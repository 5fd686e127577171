// A program that knows only nvPTXCompiler. Its first argument picks what it does.

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include HEADER

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define START ".version 8.0\n.target sm_90\n.address_size 64\n"

static const char *const SM_90[] = {"-arch=sm_90"};

typedef struct {
    nvPTXCompileResult status;
    size_t size;
    char *cubin, errors[1024], info[1024];
} Result;

static Result compile(const char *ptx, int count, const char *const *options) {
    Result result = {0};
    nvPTXCompilerHandle compiler;
    size_t size;
    EXPECT(nvPTXCompilerCreate(&compiler, strlen(ptx), ptx) == NVPTXCOMPILE_SUCCESS);
    EXPECT(nvPTXCompilerGetCompiledProgramSize(compiler, &size) ==
           NVPTXCOMPILE_ERROR_COMPILER_INVOCATION_INCOMPLETE);
    result.status = nvPTXCompilerCompile(compiler, count, options);
    if (nvPTXCompilerGetCompiledProgramSize(compiler, &result.size) == NVPTXCOMPILE_SUCCESS) {
        result.cubin = malloc(result.size);
        EXPECT(nvPTXCompilerGetCompiledProgram(compiler, result.cubin) == NVPTXCOMPILE_SUCCESS);
    }
    EXPECT(!result.cubin == (result.status != NVPTXCOMPILE_SUCCESS));
    if (!nvPTXCompilerGetErrorLogSize(compiler, &size) && size && size <= sizeof result.errors)
        EXPECT(!nvPTXCompilerGetErrorLog(compiler, result.errors) && strlen(result.errors) + 1 == size);
    if (!nvPTXCompilerGetInfoLogSize(compiler, &size) && size && size <= sizeof result.info)
        EXPECT(!nvPTXCompilerGetInfoLog(compiler, result.info) && strlen(result.info) + 1 == size);
    EXPECT(nvPTXCompilerDestroy(&compiler) == NVPTXCOMPILE_SUCCESS && !compiler);
    return result;
}

static int cancel(void *calls, void *reserved) { return ++*(int *)calls && !reserved; }

// Both libraries must pass this.
static void contract(void) {
    const char *kernel = START ".visible .entry k() { ret; }\n";
    Result result = compile(kernel, 4, (const char *[]){"-arch", "sm_90", "-v", "-maxrregcount=2"});
    EXPECT(!result.status && !memcmp(result.cubin, "\177ELF", 4) && !*result.errors);
    EXPECT(strstr(result.info, "ptxas warning : For profile sm_90 adjusting"));
    EXPECT(strstr(result.info, "ptxas info    : Compiling entry function 'k' for 'sm_90'"));

    result = compile(START ".entry k() { mov.u32 a, 1; }", 1, SM_90);
    EXPECT(result.status == NVPTXCOMPILE_ERROR_COMPILATION_FAILURE && !*result.info);
    EXPECT(strstr(result.errors, "ptxas application ptx input, line 4; error   : Unknown symbol 'a'"));
    result = compile(".version 9.9\n.target sm_90\n", 1, SM_90);
    EXPECT(result.status == NVPTXCOMPILE_ERROR_UNSUPPORTED_PTX_VERSION);
    const char *bad_options[] = {"--zz", "-arch=sm_1", "-arch=compute_90", "missing.ptx"};
    for (int index = 0; index < 4; index++)
        EXPECT(compile(kernel, 1, bad_options + index).status == NVPTXCOMPILE_ERROR_COMPILATION_FAILURE);

    nvPTXCompilerHandle compiler = NULL;
    int calls = 0, count, versions[200][2];
    EXPECT(nvPTXCompilerCompile(NULL, 1, SM_90) == NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE);
    EXPECT(nvPTXCompilerDestroy(&compiler) == NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE);
    EXPECT(nvPTXCompilerCreate(&compiler, 0, kernel) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
    EXPECT(nvPTXCompilerCreate(&compiler, 0, NULL) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
    EXPECT(!nvPTXCompilerCreate(&compiler, strlen(kernel) + 1, kernel));
    EXPECT(!nvPTXCompilerCompile(compiler, 1, SM_90) && !nvPTXCompilerCompile(compiler, 1, SM_90));
    EXPECT(nvPTXCompilerSetFlowCallback(compiler, NULL, NULL) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
    EXPECT(!nvPTXCompilerSetFlowCallback(compiler, cancel, &calls));
    EXPECT(nvPTXCompilerCompile(compiler, 1, SM_90) == NVPTXCOMPILE_ERROR_CANCELLED && calls);

    unsigned major, minor;
    EXPECT(!nvPTXCompilerGetVersion(&major, &minor) && major == 13 && minor == 0);
    EXPECT(!nvPTXCompilerGetNumSupportedVersions(&count) && count <= 200);
    EXPECT(!nvPTXCompilerGetSupportedVersions(versions) && versions[count - 1][0] == 9);
}

static char *read_file(const char *path) {
    char *text = NULL;
    FILE *file = fopen(path, "r");
    EXPECT(file && getdelim(&text, &(size_t){0}, 0, file) > 0);
    fclose(file);
    return text;
}

static int thread_count(void) {
    char *status = read_file("/proc/self/status");
    int count = atoi(strstr(status, "Threads:") + 8);
    free(status);
    return count;
}

static const char *module;
static Result first;
static atomic_int has_ended;

static void compile_again(void) {
    Result result = compile(module, 1, SM_90);
    EXPECT(!result.status && result.size == first.size && !memcmp(result.cubin, first.cubin, first.size));
    free(result.cubin);
}

static void *keep_compiling(void *unused) {
    do compile_again();
    while (!has_ended);
    return unused;
}

// Forks while other threads are in the library. An alarm ends a child that is stuck.
static void threads_and_forks(void) {
    first = compile(module, 1, SM_90);
    for (alarm(120); thread_count() > 1;) sched_yield();
    pthread_t threads[3];
    for (int index = 0; index < 3; index++) pthread_create(threads + index, NULL, keep_compiling, NULL);
    for (int index = 0, status; index < 4; index++) {
        if (!fork()) alarm(120), compile_again(), _exit(0);
        EXPECT(wait(&status) > 0 && status == 0);
    }
    has_ended = 1;
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
}

// Prints by how many bytes the heap grows over the compilations, of which every fourth fails.
static void growth(int count) {
    size_t before = 0;
    for (int index = -100; index < count; index++) {
        if (index == 0) before = mallinfo2().uordblks + mallinfo2().hblkhd;
        free(compile(index % 4 ? module : START "nonsense", 1, SM_90).cubin);
    }
    printf("%td\n", (ptrdiff_t)(mallinfo2().uordblks + mallinfo2().hblkhd - before));
}

// Prints the least processor time of three compilations, in microseconds.
static void least_time(int count, const char *const *options) {
    clock_t least = 0;
    for (int round = 0; round < 3; round++) {
        clock_t start = clock();
        Result result = compile(module, count, options);
        clock_t time = clock() - start;
        EXPECT(!result.status);
        free(result.cubin);
        if (round == 0 || time < least) least = time;
    }
    printf("%ld\n", (long)least);
}

int main(int count, const char **words) {
    if (count > 2) module = read_file(words[2]);
    if (!strcmp(words[1], "contract")) contract();
    else if (!strcmp(words[1], "threads")) threads_and_forks();
    else if (!strcmp(words[1], "growth")) growth(atoi(words[3]));
    else if (!strcmp(words[1], "time")) least_time(count - 3, words + 3);
    else if (!strcmp(words[1], "cubin")) {
        Result result = compile(module, count - 3, words + 3);
        fwrite(result.cubin, 1, result.size, stdout);
    } else return 2;
    return 0;
}
