// Makes planes of blocks that were decoded as whole elements, or as Blosc's byte shuffle.

// It mirrors `Unshuffled` in src/gpu/batch.rs.
struct Unshuffled {
    const u8* bytes;
    u32* planes;
    u32 pitch;
    u32 len;
    u32 element_stride; // From a byte to the same byte of the next element.
    u32 byte_stride;    // From a byte to the next of the same element.
};

KERNEL to_planes(const Unshuffled* blocks, const u32*, u32*, u64 item_size) {
    const Unshuffled block = blocks[blockIdx.x];
    for (u64 task = threadIdx.x; task < item_size * block.pitch; task += THREADS) {
        const u64 byte = task / block.pitch, word = task % block.pitch;
        u32 planes[8] = {};
        for (u64 at = 32 * word; at < 32 * word + 32 && at < block.len; at++) {
            const u32 value = block.bytes[at * block.element_stride + byte * block.byte_stride];
            for (int bit = 0; bit < 8; bit++) planes[bit] |= (value >> bit & 1) << (at % 32);
        }
        for (int bit = 0; bit < 8; bit++) block.planes[(8 * byte + bit) * block.pitch + word] = planes[bit];
    }
}
