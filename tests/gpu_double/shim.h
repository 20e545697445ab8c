// What the kernels use of CUDA, so that their own source runs on the host, one thread after another.
//
// A warp's lanes run from the last to the first. A lane then finds every value that `__shfl_down_sync`
// takes from a higher one already recorded, and a lane that skips a shuffle is caught.
#include <cstdlib>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(threads)

static struct {
    unsigned x;
} blockIdx, threadIdx;
static std::vector<unsigned long long> shuffled[32];

template <typename T> T __shfl_down_sync(unsigned, T value, unsigned lanes) {
    const unsigned lane = threadIdx.x % 32;
    shuffled[lane].push_back(value);
    return lane + lanes < 32 ? shuffled[lane + lanes].at(shuffled[lane].size() - 1) : value;
}

template <typename T> T atomicAdd(T* total, T value) { return (*total += value) - value; }
static float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static unsigned atomicOr(unsigned* word, unsigned bits) { return std::exchange(*word, *word | bits); }
static int __popcll(unsigned long long word) { return __builtin_popcountll(word); }
static int __popc(unsigned word) { return __builtin_popcount(word); }
static int __ffs(int word) { return __builtin_ffs(word); }
static int __ffsll(long long word) { return __builtin_ffsll(word); }
static unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

template <typename Kernel> void run_grid(unsigned blocks, unsigned threads, Kernel kernel) {
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (threadIdx.x = threads; threadIdx.x--;) {
            shuffled[threadIdx.x % 32].clear();
            kernel();
            if (shuffled[threadIdx.x % 32].size() != shuffled[31].size()) abort();
        }
    }
}
