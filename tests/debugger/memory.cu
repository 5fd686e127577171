// Structs and arrays, in local, shared, constant and global memory.
#include "stops.cuh"

struct Point { int x; double y; };
struct Box { Point low, high; short tags[2]; };

struct Table { int items[40]; };

__device__ int calls = 40;
__constant__ int primes[3] = {2, 3, 5};
__shared__ int common[2];

__device__ __noinline__ int area(Box box, const Point &origin) {
  __shared__ int scratch[2];
  scratch[0] = box.high.x, scratch[1] = box.low.x;
  int width = scratch[0] - scratch[1] + origin.x;
  common[1] = width;  // stop 1: width = 5; scratch = {5, 1}; box = {low = {x = 1, y = 0.5}, high = {x = 5, y = 8}, tags = {7, 9}}
  return width + common[0];  // stop 1: common = {11, 5}; origin = {x = 1, y = 0.5}
}

// So large an argument is passed by its address.
__device__ __noinline__ int pick(int *out, Table table, int index) {
  out[4] = index;  // stop 1: index = 5; table = {items = {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0}}; up result = 16
  return table.items[index];
}

// It has its own copy of the function, and the shared variables at other places.
extern "C" __global__ void other(int *out) {
  __shared__ int padding[64];
  padding[threadIdx.x] = out[1];
  out[0] = area(Box{}, Point{}) + padding[1];
}

extern "C" __global__ void k(int *out, int n) {
  __shared__ float tile[4];
  int local[4];
  for (int i = 0; i < 4; i++) local[i] = n * i;
  tile[threadIdx.x] = local[threadIdx.x] * 0.5f;
  common[0] = 11;
  __syncthreads();
  out[0] = tile[3] + primes[n % 3];  // stop 1: local = {0, 5, 10, 15}; tile = {0, 2.5, 5, 7.5}; primes = {2, 3, 5}
  Point p = {1, 0.5};
  Box box = {p, {n, 8}, {7, 9}};
  calls = 42;
  out[1] = box.tags[n & 1];  // stop 1: p = {x = 1, y = 0.5}; calls = 42
  int result = area(box, p);
  out[2] = result;  // stop 1: result = 16; common = {11, 5}
  float2 pair = {n * 1.0f, 0.25f};
  out[3] = pair.x + pair.y;  // stop 1: pair = {x = 5, y = 0.25}
  Table table;
  for (int i = 0; i < 40; i++) table.items[i] = i % 3;
  out[5] = pick(out, table, n) + result;
}
