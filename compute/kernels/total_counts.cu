// The sum and the number of non-zeros of each row and each column of unsigned counts, and each row's sum
// over sets of columns. The constants and the output are laid out in src/gpu/totals.rs.

struct Settings {
    u32 row_len, columns, sets, unused;
};

KERNEL total_counts(const Block* blocks, const u32* constants, u64* output, u64 rows) {
    const Block block = blocks[blockIdx.x];
    const Settings settings = *(const Settings*)constants;
    const u32* member_starts = constants + 4 + (u64)block.column * settings.sets;
    const i64 first_column = (i64)block.column * settings.row_len;
    const i64 width = least(settings.row_len, settings.columns - first_column);
    const Rows held = rows_of(block, settings.row_len, rows);

    // A warp for each row: its sum is a weighted count of the set bits of each plane.
    for (i64 row = held.first + threadIdx.x / 32; row < held.end; row += WARPS) {
        const i64 origin = row_start(block, settings.row_len, row);
        const i64 first = most(origin, 0), end = least(origin + width, block.len);
        if (first >= end) continue;

        u64 sum = 0, positive = 0;
        for (i64 word = first / 32 + threadIdx.x % 32; 32 * word < end; word += 32) {
            const u32 inside = bits_between(word, first, end);
            const u32* plane = block.planes + word;
            u32 any = 0;
            for (u64 left = block.present; left; left &= left - 1, plane += block.pitch) {
                sum += __popc(*plane & inside) * (left & (0 - left));
                any |= *plane;
            }
            positive += __popc(any & inside);
        }
        u64* totals = output + 2 * (u64)settings.columns + row * (2 + settings.sets);
        add_warp(totals, sum);
        add_warp(totals + 1, positive);
        for (u32 set = 0; set < settings.sets; set++) {
            u64 part = 0;
            for (u32 at = member_starts[set] + threadIdx.x % 32; at < member_starts[set + 1]; at += 32) {
                const i64 place = origin + constants[at];
                part += place >= first && place < end ? value_at(block, place) : 0;
            }
            add_warp(totals + 2 + set, part);
        }
    }

    // A thread for each column, so that neighbours read the same words.
    for (i64 column = threadIdx.x; column < width; column += THREADS) {
        u64 sum = 0, positive = 0;
        for (i64 row = held.first; row < held.end; row++) {
            const i64 place = row_start(block, settings.row_len, row) + column;
            const u64 value = place >= 0 && place < block.len ? value_at(block, place) : 0;
            sum += value;
            positive += value != 0;
        }
        if (positive) {
            atomicAdd(output + 2 * (first_column + column), sum);
            atomicAdd(output + 2 * (first_column + column) + 1, positive);
        }
    }
}
