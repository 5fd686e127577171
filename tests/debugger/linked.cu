// Compiled apart from the functions that it calls, and linked.
#include "stops.cuh"

extern __device__ int limit;
__device__ int clamp(int *out, int value);
__device__ int gcd(int *out, int a, int b);

extern "C" __global__ void k(int *out, int n) {
  __shared__ int seen[2];
  int large = n * 100;
  seen[0] = clamp(out, large);  // stop 1: n = 5; large = 500
  seen[1] = gcd(out, 84, n * 7);  // stop 1: n = 5; limit = 99
  out[0] = seen[0] + seen[1] + large;  // stop 1: seen = {99, 7}; large = 500; limit = 99
  int last = seen[1] + limit;
  out[4] = last;  // stop 1: last = 106
}
