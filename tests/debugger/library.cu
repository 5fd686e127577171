// The functions of linked.cu.

__device__ int limit = 99;

__device__ int clamp(int *out, int value) {
  int bounds[2] = {0, limit};
  out[1] = bounds[value > 0];  // stop 1: value = 500; bounds = {0, 99}; up large = 500
  int clamped = value > bounds[1] ? bounds[1] : value;  // stop 1: value = 500; bounds = {0, 99}
  out[2] = clamped;  // stop 1: clamped = 99
  return clamped;
}

__device__ int gcd(int *out, int a, int b) {
  out[3] = a + b;  // stop 3: a = 14; b = 7; up b = 14; up up b = 35; up a = <optimized out>
  return b == 0 ? a : gcd(out, b, a % b) + b / 1000;
}
