// Kernels with one mistake each. main.rs has what is to be said of them, and how to make the PTX.
#include "common.cuh"

// Races in shared memory

KERNEL(missing_barrier) {
  __shared__ int s[64];
  s[T] = in[T];
  out[T] = s[63 - T];
}

KERNEL(tile_overwritten_early) {
  __shared__ int s[64];
  int sum = 0;
#pragma unroll 1
  for (int tile = 0; tile < in[2]; tile++) {
    s[T] = in[64 * tile + T];
    __syncthreads();
    sum += s[T ^ 32];
  }
  out[T] = sum;
}

KERNEL(two_writers) {
  __shared__ int s[32];
  s[T % 32] = in[T];
  __syncthreads();
  out[T] = s[T / 2];
}

KERNEL(missing_syncwarp) {
  __shared__ int s[64];
  s[T] = in[T];
  out[T] = s[T ^ 1];
}

KERNEL(syncwarp_for_two_warps) {
  __shared__ int s[64];
  s[T] = in[T];
  __syncwarp();
  out[T] = s[T ^ 32];
}

KERNEL(syncwarp_of_halves) {
  __shared__ int s[64];
  s[T] = in[T];
  if (T & 16) {
    __syncwarp(0xffff0000);
    out[T] = s[T - 16];
  } else {
    __syncwarp(0x0000ffff);
    zeros[T] = 1;
  }
}

KERNEL(scan_in_place) {
  __shared__ int s[64];
  s[T] = in[T];
  __syncthreads();
  int before = T < 32 ? 0 : s[T - 32];
  s[T] = before + 100;
  __syncthreads();
  out[T] = s[63 - T];
}

KERNEL(histogram_without_atomics) {
  __shared__ int bins[64];
  bins[T] = 0;
  __syncthreads();
  bins[in[T] % 32] += 1;
  __syncthreads();
  out[T] = bins[T];
}

KERNEL(sum_read_early) {
  __shared__ int sums[32];
  if (T < 32) sums[T] = 0;
  __syncthreads();
  if (T >= 32) atomicAdd(&sums[T - 32], in[T]);
  if (T < 32) out[T] = sums[T];
}

KERNEL(barrier_of_wrong_pair) {
  __shared__ int s[128];
  s[T] = in[T];
  BAR_SYNC(1 + T / 64, 64);
  out[T] = s[T ^ 64];
}

KERNEL(copy_of_another_thread) {
  __shared__ int s[64];
  COPY_ASYNC(&s[T], &in[T]);
  AWAIT_COPIES();
  out[T] = s[T ^ 32];
}

KERNEL(byte_of_a_word) {
  __shared__ int s[32];
  if (T < 32) s[T] = 0;
  __syncthreads();
  if (T < 32) reinterpret_cast<char *>(s)[4 * T + 3] = 1;
  if (T >= 32) out[T] = s[T - 32];
}

// Uninitialized global memory

KERNEL(adds_to_unset_output) {
  out[T] += in[T];
}

KERNEL(last_element_unset) {
  if (T < 63) out[T] = in[T];
  __syncthreads();
  zeros[T] = out[63 - T];
}

// Bad addresses

KERNEL(reads_past_the_end) {
  out[T] = in[T + 193];
}

KERNEL(writes_past_shared) {
  __shared__ int s[64];
  s[T == 63 ? in[T] * 1024 : T] = T;
  __syncthreads();
  out[T] = s[0];
}

KERNEL(misaligned_vector) {
  if (T != 5) return;
  int2 pair = *reinterpret_cast<const int2 *>(in + T);
  out[0] = pair.x * pair.y;
}

KERNEL(use_after_free) {
  if (T != 3) return;
  volatile int *block = static_cast<int *>(malloc(64));
  free(const_cast<int *>(block));
  block[2] = 1;
}

// Barriers

KERNEL(barrier_in_branch) {
  if (in[T] < 48) __syncthreads();
  out[T] = 2;
}

KERNEL(lane_not_in_mask) {
  if (in[T] < 8) __syncwarp(0x7f);
  out[T] = 1;
}

// From here on, compute-sanitizer need not see the mistake: racecheck watches only shared memory,
// and initcheck by default only global memory.

KERNEL(lost_update) {
  if (T == 0) zeros[0] += in[blockIdx.x + 1];
}

KERNEL(flag_without_fence) {
  volatile int *flag = zeros;
  if (ID == 0) out[0] = 42;
  if (ID == 0) *flag = 1;
  if (ID == 64) {
    while (*flag == 0) {}
    out[1] = out[in[0]];
  }
}

KERNEL(fence_of_block_only) {
  if (ID == 0) {
    out[0] = 42;
    __threadfence_block();
    atomicExch(zeros, 1);
  } else if (ID == 64) {
    while (atomicAdd(zeros, 0) == 0) {}
    __threadfence();
    out[1] = out[in[0]];
  }
}

KERNEL(atomic_of_block_only) {
  if (T == 0) atomicAdd_block(zeros, 1);
}

KERNEL(unset_shared) {
  __shared__ int s[64];
  if (T != 9) s[T] = in[T];
  __syncthreads();
  out[T] = s[63 - T];
}

KERNEL(unset_local) {
  int squares[32];
#pragma unroll 1
  for (int i = 0; i < in[31]; i++) squares[i] = i * i;
  out[T] = squares[in[T] / 2];
}

KERNEL(unset_heap) {
  if (T != 2) return;
  int *block = static_cast<int *>(malloc(64));
  block[in[0]] = 1;
  out[0] = block[in[1]];
  free(block);
}

KERNEL(barrier_in_each_branch) {
  if (T < 32) {
    out[T] = 1;
    ASM("bar.sync 0; // first");
  } else {
    ASM("bar.sync 0; // second");
    zeros[T] = 2;
  }
}

KERNEL(arrives_twice) {
  if (T >= 32) return;
  BAR_ARRIVE(2, 64);
  BAR_SYNC(2, 64);
}

KERNEL(counts_differ) {
  if (T < 32) BAR_ARRIVE(1, 64);
  if (T >= 32) BAR_ARRIVE(1, 96);
}

KERNEL(arrives_without_waiting) {
  __shared__ int s[64];
  __shared__ long long barrier;
  if (T == 0) MBARRIER_INIT(&barrier, 64);
  __syncthreads();
  s[T] = in[T];
  MBARRIER_ARRIVE(&barrier);
  out[T] = s[T ^ 32];
}

KERNEL(bulk_load_read_early) {
  __shared__ alignas(16) int s[64];
  __shared__ long long barrier;
  if (T == 0) MBARRIER_INIT(&barrier, 1);
  PROXY_FENCE();
  __syncthreads();
  if (T == 0) { BULK_LOAD(s, in, 256, &barrier); }
  __syncthreads();
  if (T == 40) out[0] = s[T];
  MBARRIER_WAIT(&barrier, 0);
}

KERNEL(bulk_store_overwritten) {
  __shared__ alignas(16) int s[64];
  s[T] = in[T];
  PROXY_FENCE();
  __syncthreads();
  if (T == 0) { BULK_STORE(out, s, 256); }
  __syncthreads();
  if (T == 40) s[T] = -1;
  AWAIT_BULK_STORES();
}

CLUSTER_KERNEL(block_barrier_for_cluster) {
  __shared__ int s[64];
  CLUSTER_SYNC();
  s[T] = in[ID];
  __syncthreads();
  out[ID] = OF_RANK(s, blockIdx.x ^ 1)[T];
  CLUSTER_SYNC();
}
