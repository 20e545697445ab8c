// Proposes neighbours: a thread for each point of a group, which walks the group's route through the cells.
// Each rounding is that of src/graph/search/scan.rs, so both devices propose the same points.

const int WIDTH = 32;

struct alignas(16) Line {
    float lanes[WIDTH];
};

struct Cell {
    u32 first, len;
};

// It mirrors `Tables` in src/gpu/search.rs.
struct Tables {
    const Line* panels;
    const float* centres;
    const Cell* cells;
    float* scores; // Laid out as the output.
    u32 cell_count, dims, keep;
    float reach;
};

// A thread's best candidates in order, THREADS apart. Of equals, the first to come stays ahead.
struct List {
    float* scores;
    u32* slots;
    u32 keep, len;
    float limit;
};

__device__ inline void offer(List& list, float score, u32 slot) {
    if (!(score < list.limit)) return;
    u64 at = list.len < list.keep ? list.len++ : list.keep - 1;
    for (; at > 0 && list.scores[(at - 1) * THREADS] > score; at--) {
        list.scores[at * THREADS] = list.scores[(at - 1) * THREADS];
        list.slots[at * THREADS] = list.slots[(at - 1) * THREADS];
    }
    list.scores[at * THREADS] = score;
    list.slots[at * THREADS] = slot;
    if (list.len == list.keep) list.limit = list.scores[(u64)(list.keep - 1) * THREADS];
}

// A group is its number of points, the number of cells that all of them meet, its route, and its points by axis.
KERNEL nearest(const Tables* tables, const u32* groups, u32* slots, u64 group_words) {
    const Tables index = *tables;
    const u32 *group = groups + blockIdx.x * group_words, *route = group + 2;
    if (threadIdx.x >= group[0]) return;
    const float* point = (const float*)(route + index.cell_count) + threadIdx.x;
    const u64 place = (u64)blockIdx.x * index.keep * THREADS + threadIdx.x;
    const float infinity = __int_as_float(0x7f800000);
    List list = {index.scores + place, slots + place, index.keep, 0, infinity};

    float own = 0, bound = infinity;
    for (u32 step = 0; step < index.cell_count; step++) {
        if (step == group[1] && index.reach < infinity) bound = __fmaf_rn(index.reach, list.limit > 0 ? list.limit : 0, own);
        const float* centre = index.centres + (u64)route[step] * index.dims;
        float length = 0;
        for (u64 axis = 0; axis < index.dims; axis++) {
            const float offset = point[axis * THREADS] - centre[axis];
            length = __fmaf_rn(offset, offset, length);
        }
        if (step == 0) own = length;
        if (!(length < bound)) continue;

        const Cell cell = index.cells[route[step]];
        for (u32 first = cell.first; first < cell.first + cell.len; first += WIDTH) {
            const Line* panel = index.panels + (u64)(first / WIDTH) * (index.dims + 1);
            Line sums = panel[0];
            for (int lane = 0; lane < WIDTH; lane++) sums.lanes[lane] += length;
            for (u64 axis = 0; axis < index.dims; axis++) {
                const float offset = -2 * (point[axis * THREADS] - centre[axis]);
                const Line values = panel[axis + 1];
                for (int lane = 0; lane < WIDTH; lane++) {
                    sums.lanes[lane] = __fmaf_rn(values.lanes[lane], offset, sums.lanes[lane]);
                }
            }
            bool hit = false;
            for (int lane = 0; lane < WIDTH; lane++) hit |= sums.lanes[lane] < list.limit;
            if (!hit) continue;
            // Only this copy is indexed by a variable, so the sums can stay in registers.
            const Line scores = sums;
            for (int lane = 0; lane < WIDTH; lane++) offer(list, scores.lanes[lane], first + lane);
        }
    }
}
