// What every kernel shares. NVRTC has no headers, so this file is put in front of each one.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// A block of bit planes. It mirrors `Block` in src/gpu/batch.rs.
struct Block {
    u32* planes;   // Those in `present`, lowest first, `pitch` words apart.
    u64 present;
    i64 first_row; // Of its chunk, counted from the first row of the output.
    u32 pitch;
    u32 start;     // Its first element in its chunk.
    u32 len;
    u32 column;    // Its chunk's place among the kernel's columns.
};

// Each kernel runs one group of 256 threads for each block, and no thread waits for another warp.
#define THREADS 256
#define WARPS (THREADS / 32)
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

__device__ inline i64 least(i64 a, i64 b) { return a < b ? a : b; }
__device__ inline i64 most(i64 a, i64 b) { return a > b ? a : b; }

// The rows of the output, from `first` to before `end`, of which a block holds any element.
struct Rows {
    i64 first, end;
};

__device__ inline Rows rows_of(const Block& block, u32 row_len, u64 rows) {
    return {most(block.first_row + block.start / row_len, 0),
            least(block.first_row + ((i64)block.start + block.len + row_len - 1) / row_len, (i64)rows)};
}

// The place in a block of a row's first element, which is negative if it began in an earlier block.
__device__ inline i64 row_start(const Block& block, u32 row_len, i64 row) {
    return (row - block.first_row) * row_len - block.start;
}

// The bits of word number `word` that lie from `first` to before `end`. The word must hold one of them.
__device__ inline u32 bits_between(i64 word, i64 first, i64 end) {
    return (~0u << most(first - 32 * word, 0)) & (~0u >> most(32 * word + 32 - end, 0));
}

// The bit pattern of the element at `place`.
__device__ inline u64 value_at(const Block& block, u32 place) {
    const u32* word = block.planes + place / 32;
    u64 value = 0;
    for (u64 left = block.present; left; left &= left - 1, word += block.pitch) {
        value |= (*word >> (place % 32) & 1) ? left & (0 - left) : 0;
    }
    return value;
}

// Adds up `value` over the warp, all of which must call this, and adds that to `*total`.
template <typename T> __device__ inline void add_warp(T* total, T value) {
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(~0u, value, lanes);
    if (threadIdx.x % 32 == 0 && value) atomicAdd(total, value);
}
