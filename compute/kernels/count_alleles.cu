// Allele counts by variant and set of samples, and gathered haplotypes.
// The constants and the output are laid out in src/gpu/alleles.rs.

struct Settings {
    u32 row_len, sets, sign_bit, list_capacity;
    u32 gathered_words; // In a row of all the gathered sets.
    u32 pick_starts;    // Where the constants say where each column's picks start.
};

struct Mask {
    u32 set;
    u32 first, end; // The elements of a row from its first to past its last.
    u32 words;      // Where its bits are in the constants: from `first` on, with a word of zeros on each side.
};

// What a gathered set takes from 32 elements of a row.
struct Pick {
    u32 set, word, mask;
    u32 target; // The place of the first among the bits of all the gathered sets.
};

// Marks an entry of the list that is for a gathered set, and has the place in the high half of its allele.
const u32 GATHERED = 1u << 31;

enum { ONES, MISSING, TWOS, THREES, SLOTS };

// Rarer alleles go to a list. Its length goes on counting past its capacity, which the host then sees.
__device__ inline void list_allele(u32* list, u32 capacity, u32 row, u32 set, u64 allele) {
    if (*(volatile u32*)list > capacity) return;
    const u32 at = atomicAdd(list, 1u);
    if (at >= capacity) return;
    u32* entry = list + 4 * (1 + (u64)at);
    entry[0] = row, entry[1] = set, entry[2] = (u32)allele, entry[3] = (u32)(allele >> 32);
}

// The 32 bits of a plane from `place` on, which are zero outside the block.
__device__ inline u32 bits_at(const Block& block, const u32* plane, i64 place) {
    const i64 word = (place + 32) / 32 - 1;
    const u32 low = word >= 0 ? plane[word] & bits_between(word, 0, block.len) : 0;
    const u32 high = 32 * (word + 1) < block.len ? plane[word + 1] & bits_between(word + 1, 0, block.len) : 0;
    return __funnelshift_r(low, high, place - 32 * word);
}

__device__ inline void set_bits(u32* row, u32 place, u32 bits) {
    const u64 wide = (u64)bits << place % 32;
    if ((u32)wide) atomicOr(row + place / 32, (u32)wide);
    if (wide >> 32) atomicOr(row + place / 32 + 1, (u32)(wide >> 32));
}

// One thread takes one pick of one row.
__device__ inline void gather(const Block& block, const Settings& settings, const u32* constants, u32* list, u64 rows) {
    const u32* starts = constants + settings.pick_starts + block.column;
    const Pick* picks = (const Pick*)(constants + starts[0]);
    const u32 pick_count = (starts[1] - starts[0]) / 4;
    const Rows held = rows_of(block, settings.row_len, rows);
    for (i64 task = threadIdx.x; task < (held.end - held.first) * pick_count; task += THREADS) {
        const i64 row = held.first + task / pick_count;
        const Pick pick = picks[task % pick_count];
        const i64 place = row_start(block, settings.row_len, row) + 32 * (i64)pick.word;
        if (place <= -32 || place >= block.len) continue;

        u32 low = 0, high = 0, negative = 0;
        const u32* plane = block.planes;
        for (u64 left = block.present; left; left &= left - 1, plane += block.pitch) {
            const u32 bit = __ffsll(left) - 1, bits = bits_at(block, plane, place) & pick.mask;
            low |= bit == 0 ? bits : 0;
            high |= bit > 0 ? bits : 0;
            negative |= bit == settings.sign_bit ? bits : 0;
        }
        u32 ones = 0, missing = 0;
        for (u32 left = low | high; left; left &= left - 1) {
            const u32 bit = left & (0 - left), rank = __popc(pick.mask & (bit - 1));
            if (negative & bit) {
                missing |= 1u << rank;
            } else if (high & bit) {
                const u64 allele = value_at(block, place + __ffs(left) - 1) | (u64)(pick.target + rank) << 32;
                list_allele(list, settings.list_capacity, row, pick.set | GATHERED, allele);
            } else {
                ones |= 1u << rank;
            }
        }
        u32* own = list + 4 * (1 + (u64)settings.list_capacity) + 2 * row * settings.gathered_words;
        set_bits(own, pick.target, ones);
        set_bits(own + settings.gathered_words, pick.target, missing);
    }
}

// One warp counts one row under one mask.
KERNEL count_alleles(const Block* blocks, const u32* constants, u32* output, u64 rows) {
    const Block block = blocks[blockIdx.x];
    const Settings settings = *(const Settings*)constants;
    gather(block, settings, constants, output + rows * settings.sets * SLOTS, rows);

    const u32* mask_starts = constants + sizeof(Settings) / 4;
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
