// Every kernel gets three buffers of 256 ints: `in` counts from 0, `out` has no contents, and
// `zeros` has zeros.
#define KERNEL(name) extern "C" __global__ void name(const int *in, int *out, int *zeros)
#define CLUSTER_KERNEL(name) \
  extern "C" __global__ void __cluster_dims__(2) name(const int *in, int *out, int *zeros)
#define T int(threadIdx.x)
#define ID int(blockIdx.x * blockDim.x + threadIdx.x)
#define ASM(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))

#define BAR_SYNC(number, count) ASM("bar.sync %0, %1;", "r"(number), "n"(count))
#define BAR_ARRIVE(number, count) ASM("bar.arrive %0, %1;", "r"(number), "n"(count))
#define CLUSTER_SYNC() ASM("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;")
#define COPY_ASYNC(to, from) ASM("cp.async.ca.shared.global [%0], [%1], 4;", SHARED(to), "l"(from))
#define AWAIT_COPIES() ASM("cp.async.wait_all;")
#define MBARRIER_INIT(at, count) ASM("mbarrier.init.shared.b64 [%0], %1;", SHARED(at), "n"(count))
#define MBARRIER_ARRIVE(at) ASM("mbarrier.arrive.shared.b64 _, [%0];", SHARED(at))
#define MBARRIER_WAIT(at, parity)                                                          \
  ASM("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", \
      SHARED(at), "r"(parity))
#define PROXY_FENCE() ASM("fence.proxy.async;")
#define BULK_LOAD(to, from, bytes, at)                                                       \
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", SHARED(at), "n"(bytes));          \
  ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", \
      SHARED(to), "l"(from), "n"(bytes), SHARED(at))
#define BULK_STORE(to, from, bytes)                                                        \
  ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;", "l"(to), SHARED(from), \
      "n"(bytes));                                                                         \
  ASM("cp.async.bulk.commit_group;")
#define AWAIT_BULK_STORES() ASM("cp.async.bulk.wait_group 0;")
#define OF_RANK(pointer, rank) static_cast<int *>(__cluster_map_shared_rank(pointer, rank))
