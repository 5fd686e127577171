// More live variables than the 24 registers that it is assembled with, across calls.
#include "stops.cuh"

__device__ __noinline__ long long wide(int base, int index) {
  return ((long long)index << 32) + base;
}

__device__ __noinline__ int many(int *out, int a, int b, int c, int d, int e, int f, int g, int h, int i, int j,
                                 int l, int m, int o, int p, int q, int r, int s, int t, int u, int v) {
  int ends = a + v;
  out[1] = ends;  // stop 1: a = 5; j = 14; v = 24; ends = 29
  return ends + b + c + d + e + f + g + h + i + j + l + m + o + p + q + r + s + t + u;
}

extern "C" __global__ void k(int *out, int n) {
  long long a = wide(n, 1), b = wide(n, 2), c = wide(n, 3), d = wide(n, 4), e = wide(n, 5);
  out[0] = a + e;  // stop 1: a = 4294967301; e = 21474836485
  long long f = wide(n, 6), g = wide(n, 7), h = wide(n, 8), i = wide(n, 9), j = wide(n, 10);
  long long l = wide(n, 11), m = wide(n, 12), o = wide(n, 13), p = wide(n, 14), q = wide(n, 15);
  out[2] = q;  // stop 1: b = 8589934597; j = 42949672965; q = 64424509445
  int total = many(out, n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7, n + 8, n + 9, n + 10,
                   n + 11, n + 12, n + 13, n + 14, n + 15, n + 16, n + 17, n + 18, n + 19);
  out[3] = total;  // stop 1: total = 290; c = 12884901893; p = 60129542149
  for (int round = 0; round < 3; round++) {
    a += b, f += g, l += m;
    out[4] = a + f + l;  // stop 3: round = 2; a = 30064771092; f = 115964117012
  }
  long long sum = a + b + c + d + e + f + g + h + i + j + l + m + o + p + q;
  out[5] = sum >> 32;  // stop 1: sum = 785979015288
}
