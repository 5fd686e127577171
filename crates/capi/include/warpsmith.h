/* warpsmith, an open PTX assembler, as a C library. Licensed under MIT or Apache-2.0.
 *
 * It has the names, the types and the error codes of NVIDIA's nvPTXCompiler, so a program may use
 * either header with it. To use both, include NVIDIA's first.
 *
 * Any thread may call any function, also after a fork. Calls on one handle take turns, and none may
 * overlap its destruction. No thread is left running between calls.
 */

#ifndef WARPSMITH_H
#define WARPSMITH_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* warpsmith's own version, such as "0.1.0". NVIDIA's library lacks this function. */
const char *warpsmithGetVersion(void);

#ifndef nvPTXCompiler_INCLUDED

/* One module, with the results of its latest compilation. */
typedef struct nvPTXCompiler *nvPTXCompilerHandle;

typedef enum {
    NVPTXCOMPILE_SUCCESS = 0,
    /* The handle is null. */
    NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE = 1,
    /* Another pointer is null, a count is negative, or the module is empty. */
    NVPTXCOMPILE_ERROR_INVALID_INPUT = 2,
    /* The module or an option was refused. The error log says why. */
    NVPTXCOMPILE_ERROR_COMPILATION_FAILURE = 3,
    /* The fault is the assembler's. The error log says where. */
    NVPTXCOMPILE_ERROR_INTERNAL = 4,
    /* Never given: a failed allocation ends the process. */
    NVPTXCOMPILE_ERROR_OUT_OF_MEMORY = 5,
    /* There is no cubin, since nothing was compiled or the latest compilation failed. */
    NVPTXCOMPILE_ERROR_COMPILER_INVOCATION_INCOMPLETE = 6,
    /* The module's .version is not known. */
    NVPTXCOMPILE_ERROR_UNSUPPORTED_PTX_VERSION = 7,
    /* Never given. */
    NVPTXCOMPILE_ERROR_UNSUPPORTED_DEVSIDE_SYNC = 8,
    /* The flow callback asked to stop. */
    NVPTXCOMPILE_ERROR_CANCELLED = 9
} nvPTXCompileResult;

/* The release of CUDA that cubins are written for, unless --cuda-release names another. */
nvPTXCompileResult nvPTXCompilerGetVersion(unsigned int *major, unsigned int *minor);

/* The versions of PTX that are read: their count, and that many pairs of numbers, oldest first. */
nvPTXCompileResult nvPTXCompilerGetNumSupportedVersions(int *count);
nvPTXCompileResult nvPTXCompilerGetSupportedVersions(int (*versions)[2]);

/* Copies a module. It ends at its first NUL, or after `size` bytes. */
nvPTXCompileResult nvPTXCompilerCreate(nvPTXCompilerHandle *compiler, size_t size, const char *ptx);

/* Frees all that belongs to the handle, and sets it to null. */
nvPTXCompileResult nvPTXCompilerDestroy(nvPTXCompilerHandle *compiler);

/* Assembles the module. Each of the options is one word of ptxas's command line. */
nvPTXCompileResult nvPTXCompilerCompile(nvPTXCompilerHandle compiler, int count,
                                        const char *const *options);

/* Has `callback(payload, NULL)` called before and after each assembly. An answer of 1 cancels it. */
nvPTXCompileResult nvPTXCompilerSetFlowCallback(nvPTXCompilerHandle compiler,
                                                int (*callback)(void *, void *), void *payload);

/* The cubin: its size, and a copy into that many bytes. */
nvPTXCompileResult nvPTXCompilerGetCompiledProgramSize(nvPTXCompilerHandle compiler, size_t *size);
nvPTXCompileResult nvPTXCompilerGetCompiledProgram(nvPTXCompilerHandle compiler, void *cubin);

/* The errors, and all else that ptxas would print. A size counts the closing NUL. An empty log has
 * a size of 0, and nothing is written for it. */
nvPTXCompileResult nvPTXCompilerGetErrorLogSize(nvPTXCompilerHandle compiler, size_t *size);
nvPTXCompileResult nvPTXCompilerGetErrorLog(nvPTXCompilerHandle compiler, char *log);
nvPTXCompileResult nvPTXCompilerGetInfoLogSize(nvPTXCompilerHandle compiler, size_t *size);
nvPTXCompileResult nvPTXCompilerGetInfoLog(nvPTXCompilerHandle compiler, char *log);

#endif

#ifdef __cplusplus
}
#endif

#endif
