// Products of strips of 32 rows of bits, which are laid out as in src/pairs/products.rs.
// 64 threads make a tile of 32 by 32 sums, and each keeps four by four of them in registers.

const int STRIP = 32, SIDE = 4, TILE_THREADS = STRIP * STRIP / (SIDE * SIDE);

// It mirrors `Job` in src/gpu/products.rs.
struct Job {
    const double* scores; // Four for each site. Without any, the bits set in both rows are counted.
    u32 lefts, rights, words;
    u32 adds; // Whether the output holds the sums of earlier words.
};

struct Counting {
    typedef u64 Sum;
    __device__ void add(const u64* left, const u64* right, u64, u64 (*sums)[SIDE]) const {
        for (int row = 0; row < SIDE; row++) {
            for (int column = 0; column < SIDE; column++) sums[row][column] += __popcll(left[row] & right[column]);
        }
    }
};

// A word holds 32 sites of two bits each. State 2 is a missing call, whose score is 0.
struct Scoring {
    typedef double Sum;
    const double* scores;
    __device__ void add(const u64* left, const u64* right, u64 word, double (*sums)[SIDE]) const {
        for (int site = 0; site < 32; site++) {
            const double* own = scores + 4 * (32 * word + site);
            const double none = own[0], one = own[1], two = own[3];
            double rows[SIDE], columns[SIDE];
            for (int at = 0; at < SIDE; at++) {
                const u32 first = left[at] >> 2 * site, second = right[at] >> 2 * site;
                rows[at] = first & 2 ? (first & 1 ? two : 0) : (first & 1 ? one : none);
                columns[at] = second & 2 ? (second & 1 ? two : 0) : (second & 1 ? one : none);
            }
            for (int row = 0; row < SIDE; row++) {
                for (int column = 0; column < SIDE; column++) sums[row][column] += rows[row] * columns[column];
            }
        }
    }
};

template <typename Product>
__device__ inline void multiply(const Job& job, const Product product, const u64* lefts, const u64* rights, void* output) {
    typedef typename Product::Sum Sum;
    const u64 tile = (u64)blockIdx.x * (THREADS / TILE_THREADS) + threadIdx.x / TILE_THREADS;
    if (tile >= (u64)job.lefts * job.rights) return;
    // A thread's rows and columns are eight apart, so that neighbouring threads read and write side by side.
    const int apart = STRIP / SIDE, first_row = threadIdx.x % TILE_THREADS / apart, first_column = threadIdx.x % apart;
    const u64* left = lefts + tile / job.rights * job.words * STRIP + first_row;
    const u64* right = rights + tile % job.rights * job.words * STRIP + first_column;
    Sum sums[SIDE][SIDE] = {};
    for (u64 word = 0; word < job.words; word++) {
        u64 rows[SIDE], columns[SIDE];
        for (int at = 0; at < SIDE; at++) rows[at] = left[word * STRIP + at * apart], columns[at] = right[word * STRIP + at * apart];
        product.add(rows, columns, word, sums);
    }
    Sum* out = (Sum*)output + (tile * STRIP + first_row) * STRIP + first_column;
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++) {
            Sum& cell = out[(row * STRIP + column) * apart];
            cell = job.adds ? cell + sums[row][column] : sums[row][column];
        }
    }
}

KERNEL pair_products(const Job* settings, const u64* lefts, const u64* rights, void* output) {
    const Job job = *settings;
    if (job.scores) {
        multiply(job, Scoring{job.scores}, lefts, rights, output);
    } else {
        multiply(job, Counting{}, lefts, rights, output);
    }
}
