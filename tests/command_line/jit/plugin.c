// Runs the `main` of ./compile.so, whose libraries only it can see, as with an extension of Python's.

#include <dlfcn.h>

int main(int count, char **words) {
    return ((int (*)(int, char **))dlsym(dlopen("./compile.so", RTLD_NOW), "main"))(count, words);
}
