// Allele counts by variant and set of samples. One warp takes one row under one mask.
// The constants and the output are laid out in src/gpu/alleles.rs.

struct Settings {
    u32 row_len, sets, sign_bit, list_capacity;
};

struct Mask {
    u32 set;
    u32 first, end; // The elements of a row from its first to past its last.
    u32 words;      // Where its bits are in the constants: from `first` on, with a word of zeros on each side.
};

enum { ONES, MISSING, TWOS, THREES, SLOTS };

// Rarer alleles go to a list. Its length goes on counting past its capacity, which the host then sees.
__device__ inline void list_allele(u32* list, u32 capacity, u32 row, u32 set, u64 allele) {
    if (*(volatile u32*)list > capacity) return;
    const u32 at = atomicAdd(list, 1u);
    if (at >= capacity) return;
    u32* entry = list + 4 * (1 + (u64)at);
    entry[0] = row, entry[1] = set, entry[2] = (u32)allele, entry[3] = (u32)(allele >> 32);
}

KERNEL count_alleles(const Block* blocks, const u32* constants, u32* output, u64 rows) {
    const Block block = blocks[blockIdx.x];
    const Settings settings = *(const Settings*)constants;
    const u32* mask_starts = constants + 4;
    const Mask* masks = (const Mask*)(constants + mask_starts[block.column]);
    const u32 mask_count = (mask_starts[block.column + 1] - mask_starts[block.column]) / 4;
    const Rows held = rows_of(block, settings.row_len, rows);

    for (i64 task = threadIdx.x / 32; task < (held.end - held.first) * mask_count; task += WARPS) {
        const i64 row = held.first + task / mask_count;
        const Mask mask = masks[task % mask_count];
        const i64 origin = row_start(block, settings.row_len, row) + mask.first;
        const i64 first = most(origin, 0), end = least(origin + (mask.end - mask.first), block.len);
        if (first >= end) continue;

        u32 ones = 0, missing = 0, twos = 0, threes = 0;
        for (i64 word = first / 32 + threadIdx.x % 32; 32 * word < end; word += 32) {
            u32 low = 0, second = 0, negative = 0, high = 0;
            const u32* plane = block.planes + word;
            for (u64 left = block.present; left; left &= left - 1, plane += block.pitch) {
                const u32 bit = __ffsll(left) - 1, bits = *plane;
                low |= bit == 0 ? bits : 0;
                second |= bit == 1 ? bits : 0;
                negative |= bit == settings.sign_bit ? bits : 0;
                high |= bit > 1 ? bits : 0;
            }
            if (!(low | second | high)) continue;

            const i64 offset = 32 * word - origin + 32;
            const u32* pair = constants + mask.words + offset / 32;
            const u32 chosen = __funnelshift_r(pair[0], pair[1], offset % 32) & bits_between(word, first, end);
            ones += __popc(chosen & low & ~second & ~high);
            twos += __popc(chosen & ~low & second & ~high);
            threes += __popc(chosen & low & second & ~high);
            missing += __popc(chosen & negative);
            for (u32 rare = chosen & high & ~negative; rare; rare &= rare - 1) {
                const u64 allele = value_at(block, 32 * word + __ffs(rare) - 1);
                list_allele(output + rows * settings.sets * SLOTS, settings.list_capacity, row, mask.set, allele);
            }
        }
        u32* counts = output + (row * settings.sets + mask.set) * SLOTS;
        add_warp(counts + ONES, ones);
        if (block.present > 1) {
            add_warp(counts + MISSING, missing);
            add_warp(counts + TWOS, twos);
            add_warp(counts + THREES, threes);
        }
    }
}
