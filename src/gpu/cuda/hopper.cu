/* Hopper's barriers, clusters, bulk copies and warp-group products. Addresses are those of the shared window.
 *
 * Follows: warp.cu */

struct __align__(64) TensorMap {
    u64 opaque[16];
};

FUNCTION void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/* Makes new barriers known to the TMA and to the rest of the cluster. */
FUNCTION void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

/* Makes stores to shared memory known to the tensor cores: in the writer before a barrier, or a reader after it. */
FUNCTION void publish_stores() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

FUNCTION void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Once the thread's cp.async copies so far have landed, which it need not wait for. */
FUNCTION void barrier_arrive_after_copies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/* Arrives, and has the phase also wait for copies of so many bytes. */
FUNCTION void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

#define AWAIT_PHASE(scope, barrier, parity)                                                                            \
    asm volatile("{\n.reg .pred done;\nagain:\n"                                                                       \
                 "mbarrier.try_wait.parity.acquire." scope ".shared::cta.b64 done, [%0], %1;\n"                        \
                 "@!done bra again;\n}" ::"r"(barrier),                                                                \
                 "r"(parity)                                                                                           \
                 : "memory")

/* Until the phase of that parity is over. A new barrier counts as having finished one of parity 1. */
FUNCTION void barrier_wait(u32 barrier, int parity) {
    AWAIT_PHASE("cta", barrier, parity);
}

FUNCTION u32 peer_address(u32 address, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

FUNCTION void barrier_arrive_at(u32 barrier, int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer_address(barrier, rank)) : "memory");
}

FUNCTION void cluster_barrier() {
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

/* Stores to a peer's memory, and counts the 16 bytes on the peer's barrier. */
FUNCTION void send_four(u32 to, u32 barrier, const sum_t *values) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
        "r"(barrier), "r"(sum_bits(values[0])), "r"(sum_bits(values[1])), "r"(sum_bits(values[2])),
        "r"(sum_bits(values[3]))
        : "memory");
}

/* True in one lane of a whole warp. Unlike a test of the lane, it lets the compiler keep to uniform registers. */
FUNCTION bool elected() {
    u32 chosen;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(chosen));
    return chosen;
}

FUNCTION void prefetch_map(const TensorMap *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

FUNCTION void prefetch_bytes(const void *from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

#define BULK_COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define TENSOR_COPY(rank, mode)                                                                                        \
    "cp.async.bulk.tensor." rank ".shared::cluster.global." mode ".mbarrier::complete_tx::bytes"

FUNCTION void copy_bytes(u32 to, const void *from, int bytes, u32 barrier) {
    asm volatile(BULK_COPY " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

/* To the same place, and the same barrier, in both groups of a cluster of two. */
FUNCTION void copy_bytes_to_pair(u32 to, const void *from, int bytes, u32 barrier) {
    asm volatile(BULK_COPY ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from), "r"(bytes),
                 "r"(barrier), "h"((u16)3)
                 : "memory");
}

/* Describes rows of 128 bytes with the 128-byte swizzle, in runs of eight that lie 1024 bytes apart. In a transposed
 * operand a row holds 64 columns, and the next 64 lie `panel_bytes` further on. */
FUNCTION u64 matrix_descriptor(u32 address, u32 panel_bytes = 16) {
    return (u64)1 << 62 | (u64)(1024 >> 4) << 32 | panel_bytes >> 4 << 16 | (address & 0x3ffff) >> 4;
}

FUNCTION void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

FUNCTION void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> FUNCTION void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving a use of the sums to before the wait for them. */
template <int COUNT> FUNCTION void pin_sums(f32 (&sums)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

/* Likewise for integers, and for operands, which must be ready before the products begin. */
template <typename Word, int COUNT> FUNCTION void pin_sums(Word (&words)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(words[i])::"memory");
}
