// Kernels that synchronize properly, each in another way. main.rs has their results.
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda_fp16.h>

#include "common.cuh"

using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;

KERNEL(reverse) {
  __shared__ int s[64];
  s[T] = in[T];
  __syncthreads();
  out[T] = s[63 - T];
}

KERNEL(tree_then_shuffles) {
  __shared__ int s[128];
  s[T] = in[T];
  for (int half = 64; half >= 32; half /= 2) {
    __syncthreads();
    if (T < half) s[T] += s[T + half];
  }
  if (T >= 32) return;
  int sum = s[T];
  for (int half = 16; half > 0; half /= 2) sum += __shfl_xor_sync(~0u, sum, half);
  out[T] = sum;
}

KERNEL(warp_scan) {
  __shared__ int s[64];
  s[T] = in[1];
  for (int distance = 1; distance < 32; distance *= 2) {
    __syncwarp();
    int before = T % 32 < distance ? 0 : s[T - distance];
    __syncwarp();
    s[T] += before;
  }
  out[T] = s[T];
}

KERNEL(halves_of_warps) {
  __shared__ int s[64];
  s[T] = in[T];
  __syncwarp(0xffffu << (in[T] & 16));
  out[T] = s[T ^ 15];
}

KERNEL(syncwarp_in_both_branches) {
  __shared__ int s[64];
  if (in[T] % 2) {
    s[T] = T;
    __syncwarp();
    out[T] = s[T - 1];
  } else {
    s[T] = T;
    __syncwarp();
    zeros[T] = 1;
    out[T] = s[T + 1];
  }
}

KERNEL(early_return) {
  __shared__ int s[64];
  if (T >= in[40]) return;
  s[T] = in[T];
  __syncthreads();
  out[T] = s[39 - T];
}

KERNEL(producer_and_consumer) {
  __shared__ int s[32];
  int sum = 0;
  for (int round = 0; round < 4; round++) {
    if (T < 32) {
      if (round > 0) BAR_SYNC(2, 64);
      s[T] = in[32 * round + T];
      BAR_ARRIVE(1, 64);
    } else {
      BAR_SYNC(1, 64);
      sum += s[63 - T];
      if (round < 3) BAR_ARRIVE(2, 64);
    }
  }
  if (T >= 32) out[T - 32] = sum;
}

KERNEL(neighbouring_bytes) {
  __shared__ unsigned char s[64];
  s[T % 32 * 2 + T / 32] = in[T];
  __syncthreads();
  out[T] = s[T];
}

KERNEL(histogram) {
  __shared__ int bins[8];
  if (T < 8) bins[T] = 0;
  __syncthreads();
  atomicAdd(&bins[in[ID] % 8], 1);
  __syncthreads();
  if (T < 8) out[8 * blockIdx.x + T] = bins[T], atomicAdd(&zeros[T], bins[T]);
}

KERNEL(atomics_made_of_loops) {
  __shared__ float sum;
  __shared__ __half halves[2];
  if (T == 0) sum = 0, halves[0] = 0;
  __syncthreads();
  atomicAdd(&sum, float(in[T]));
  atomicAdd(&halves[0], __half(1));
  int guess = zeros[0], found;
  while ((found = atomicCAS(zeros, guess, guess + 2)) != guess) guess = found;
  __syncthreads();
  out[T] = int(sum) + int(halves[0]) + zeros[0];
}

KERNEL(all_raise_one_flag) {
  if (in[T] % 3 == 0) zeros[0] = 1;
  __syncthreads();
  out[T] = zeros[0];
}

KERNEL(last_block_sums) {
  __shared__ bool is_last;
  zeros[64 + ID] = in[ID];
  __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicAdd(zeros, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  __threadfence();
  out[T] = zeros[64 + T] + zeros[128 + T] + zeros[192 + T];
  if (T == 0) zeros[0] = 0;
}

KERNEL(lock) {
  if (T % 16 != 0) return;
  while (atomicCAS(zeros, 0, 1) != 0) {}
  __threadfence();
  zeros[1] += in[ID];
  if (++zeros[2] == 12) out[0] = zeros[1];
  __threadfence();
  atomicExch(zeros, 0);
}

KERNEL(look_back) {
  __shared__ int ticket, before;
  if (T == 0) {
    ticket = atomicAdd(zeros, 1), before = 0;
    if (ticket > 0) {
      while (Flag(zeros[8 + ticket - 1]).load(cuda::memory_order_acquire) == 0) {}
      before = zeros[16 + ticket - 1];
    }
    zeros[16 + ticket] = before + 64;
    Flag(zeros[8 + ticket]).store(1, cuda::memory_order_release);
  }
  __syncthreads();
  out[64 * ticket + T] = before + T;
}

KERNEL(grid_barrier) {
  zeros[ID] = in[ID];
  cooperative_groups::this_grid().sync();
  out[ID] = zeros[191 - ID];
}

KERNEL(double_buffered_copies) {
  __shared__ int s[2][64];
  int sum = 0;
  COPY_ASYNC(&s[0][T], &in[T]);
  for (int tile = 0; tile < 4; tile++) {
    AWAIT_COPIES();
    __syncthreads();
    if (tile < 3) COPY_ASYNC(&s[~tile & 1][T], &in[64 * tile + 64 + T]);
    sum += s[tile & 1][63 - T];
  }
  out[T] = sum;
}

KERNEL(mbarrier_phases) {
  __shared__ int s[64];
  __shared__ long long barrier;
  if (T == 0) MBARRIER_INIT(&barrier, 64);
  __syncthreads();
  int sum = 0;
  for (int round = 0; round < 2; round++) {
    s[T] = in[64 * round + T];
    MBARRIER_ARRIVE(&barrier);
    MBARRIER_WAIT(&barrier, 0);
    sum += s[63 - T];
    MBARRIER_ARRIVE(&barrier);
    MBARRIER_WAIT(&barrier, 1);
  }
  out[T] = sum;
}

KERNEL(bulk_load_pipeline) {
  __shared__ alignas(16) int s[32];
  __shared__ long long full, empty;
  if (T == 0) { MBARRIER_INIT(&full, 1); MBARRIER_INIT(&empty, 32); }
  PROXY_FENCE();
  __syncthreads();
  int sum = 0;
  for (int tile = 0; tile < 4; tile++) {
    if (T == 32) {
      if (tile > 0) MBARRIER_WAIT(&empty, ~tile & 1);
      BULK_LOAD(s, in + 32 * tile, 128, &full);
    } else if (T < 32) {
      MBARRIER_WAIT(&full, tile & 1);
      sum += s[31 - T];
      MBARRIER_ARRIVE(&empty);
    }
  }
  if (T < 32) out[T] = sum;
}

CLUSTER_KERNEL(cluster_exchange) {
  __shared__ int s[64];
  s[T] = in[ID];
  CLUSTER_SYNC();
  out[ID] = OF_RANK(s, blockIdx.x ^ 1)[T];
  CLUSTER_SYNC();
}

KERNEL(local_and_heap) {
  int squares[32], *block = static_cast<int *>(malloc(8));
#pragma unroll 1
  for (int i = 0; i < in[32]; i++) squares[i] = i * i;
  block[in[1]] = squares[in[T] / 2];
  out[T] = block[in[3] - 2];
  free(block);
}

// Those above are the twenty to compare with compute-sanitizer. The rest rely on fences, equal
// values or bulk stores, of which that need not know.

KERNEL(volatile_flag_in_shared) {
  __shared__ int data;
  __shared__ volatile int flag;
  if (T == 0) flag = 0;
  __syncthreads();
  if (T == 32) {
    data = in[42];
    __threadfence_block();
    flag = 1;
  } else if (T == 0) {
    while (flag == 0) {}
    __threadfence_block();
    out[0] = data;
  }
}

KERNEL(all_write_one_value) {
  __shared__ int s[2];
  s[in[0]] = in[7];
  out[T] = s[in[1] - 1];
}

KERNEL(last_thread_reads) {
  zeros[64 + ID] = in[ID];
  __threadfence();
  if (atomicAdd(zeros, 1) != 191) return;
  __threadfence();
  out[0] = zeros[64 + 7] + zeros[64 + 100];
}

KERNEL(bulk_store_awaited) {
  __shared__ alignas(16) int s[64];
  s[T] = in[T];
  PROXY_FENCE();
  __syncthreads();
  if (T == 0) { BULK_STORE(zeros, s, 256); AWAIT_BULK_STORES(); }
  __syncthreads();
  s[T] = zeros[63 - T];
  __syncthreads();
  out[T] = s[T ^ 1];
}
