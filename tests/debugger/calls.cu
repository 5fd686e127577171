// Inlined, nested and recursive calls.
#include "stops.cuh"

__device__ __forceinline__ int twice(int *out, int x) {
  int doubled = 2 * x;
  out[9] = doubled;  // stop 1: x = 5; doubled = 10
  return doubled;
}

__device__ __noinline__ long long factorial(int *out, int depth, long long weight) {
  if (depth == 1) {
    out[1] = weight;  // stop 1: depth = 1; weight = 81; up depth = 2; up up depth = 3; up up weight = 9
    return 1;
  }
  long long below = factorial(out, depth - 1, 3 * weight);
  out[2] = below + weight;  // stop 3: depth = 4; below = 6; weight = 3; up depth = 5
  return depth * below;
}

template <class T> struct Sum {
  T total;
  __device__ void add(int *out, T term) {
    total += term;
    out[3] = total + term;  // stop 2: term = 1.5
  }
};

extern "C" __global__ void k(int *out, int n) {
  int ten = twice(out, n);
  out[0] = ten;  // stop 1: ten = 10
  long long product = factorial(out, n, 1);
  out[4] = product + ten;  // stop 1: product = 120; ten = 10; n = 5
  Sum<float> sum = {0};
  sum.add(out, 2);
  sum.add(out, 1.5f);
  auto scaled = [&](int by) {
    int result = by * ten;
    out[5] = result + by;  // stop 1: by = 7; result = 70
    return result;
  };
  out[6] = scaled(7) + sum.total;  // stop 1: sum = {total = 3.5}
}
