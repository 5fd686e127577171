// Each program has a kernel `k`, which runs with n = 5 in one block of four threads.
//
// A comment `stop COUNT: NAME = VALUE; ...` says what a debugger prints when the first thread comes
// to its line for that time. Each `up` before a name goes to the caller's frame.

extern "C" __global__ void k(int *out, int n);

int main() {
  int *out;
  cudaMalloc(&out, 1024);
  k<<<1, 4>>>(out, 5);
  return cudaDeviceSynchronize();
}
