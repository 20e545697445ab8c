// Stands in for libcuda and libnvcomp, with the host's memory and the system's decompressors.
//
// It is stricter than a card. Queued work runs only when its stream is awaited, so a buffer that is reused
// or read too early gives wrong numbers; new memory holds junk; every copy is checked against its allocation.
// `kernels.h`, which the test writes, includes each kernel and lists them in KERNELS.
//
// DOUBLE_DRIVER, DOUBLE_NVCOMP   versions to report
// DOUBLE_MEMORY                  the card's bytes
// DOUBLE_FAULT=NAME:N            from its Nth call on, NAME fails; "status", "size" and "bit" spoil a decoded stream
// DOUBLE_LOG                     a file that gets the counts of calls, and the most memory that was held
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include <zlib.h>

#include "shim.h"

#include "kernels.h"

extern "C" int LZ4_decompress_safe(const char*, char*, int, int);
extern "C" size_t ZSTD_decompress(void*, size_t, const void*, size_t);

namespace {

using Stream = std::vector<std::function<void()>>;
using Kernel = void (*)(u64, u64, u64, u64);
struct Options {
    int backend;
    char rest[60];
};
const int INVALID = 1, OUT_OF_MEMORY = 2, NO_CONTEXT = 201, FAILED = 719, CANNOT_DECOMPRESS = 12;

std::recursive_mutex mutex;
thread_local void* current_context;
std::map<u64, size_t> on_card, pinned;
std::map<std::string, size_t> counts;
size_t held, busy_streams;

size_t setting(const char* name, size_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }
size_t memory() { return setting("DOUBLE_MEMORY", 256 << 20); }

bool fault(const std::string& name) {
    const std::string asked = getenv("DOUBLE_FAULT") ?: "";
    return ++counts[name] >= (asked.rfind(name + ":", 0) == 0 ? std::stoul(asked.substr(name.size() + 1)) : ~0ul);
}

void require(bool holds, const char* what) {
    if (!holds) fprintf(stderr, "the double was misused: %s\n", what), abort();
}

void* within(const std::map<u64, size_t>& allocations, u64 start, size_t len) {
    auto found = allocations.upper_bound(start);
    require(found != allocations.begin() && (--found, start + len <= found->first + found->second), "out of bounds");
    return (void*)start;
}

u64 allocate(std::map<u64, size_t>& allocations, size_t len) {
    const u64 start = (u64)memset(aligned_alloc(256, (len + 255) / 256 * 256), 0xA5, len);
    allocations[start] = len;
    return start;
}

int queue(Stream* stream, std::function<void()> work) {
    busy_streams += stream->empty();
    counts["most busy streams"] = std::max(counts["most busy streams"], busy_streams);
    stream->push_back(work);
    return 0;
}

size_t inflate_raw(void* out, size_t capacity, const void* in, size_t len) {
    z_stream stream = {};
    stream.next_in = (Bytef*)in, stream.avail_in = len, stream.next_out = (Bytef*)out, stream.avail_out = capacity;
    inflateInit2(&stream, -15);
    const bool ended = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0;
    inflateEnd(&stream);
    return ended ? stream.total_out : -1;
}

size_t unpack_lz4(void* out, size_t capacity, const void* in, size_t len) {
    return LZ4_decompress_safe((const char*)in, (char*)out, len, capacity);
}

size_t temp_needed(size_t streams, size_t total) { return 4096 * streams + total + total / 2; }

template <typename T> T* table(u64 start, size_t count) {
    require(start % sizeof(T) == 0, "a misaligned table");
    return (T*)within(on_card, start, count * sizeof(T));
}

struct Logger {
    ~Logger() {
        require(on_card.empty() && pinned.empty(), "memory was not freed");
        if (FILE* file = getenv("DOUBLE_LOG") ? fopen(getenv("DOUBLE_LOG"), "w") : nullptr) {
            for (auto& [name, count] : counts) fprintf(file, "%s\t%zu\n", name.c_str(), count);
            fclose(file);
        }
    }
} logger;

} // namespace

#define ENTER(failure)                                                                                                 \
    std::lock_guard guard(mutex);                                                                                      \
    if (fault(__func__)) return failure
#define ENTER_IN_CONTEXT(failure)                                                                                      \
    ENTER(failure);                                                                                                    \
    if (!current_context) return NO_CONTEXT

extern "C" {

int cuDriverGetVersion(int* version) { return *version = setting("DOUBLE_DRIVER", 13000), 0; }
int cuInit(unsigned) { ENTER(100); return 0; }
int cuDeviceGet(int* device, int) { return *device = 0; }
int cuDeviceGetName(char* name, int len, int) { return strncpy(name, "Test double", len), 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &mutex, 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxGetCurrent(void** context) { return *context = current_context, 0; }
int cuCtxSetCurrent(void* context) { return current_context = context, 0; }
int cuCtxSynchronize() { return 0; }
int cuGetErrorString(int, const char** text) { return *text = "a fault of the double", 0; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    ENTER_IN_CONTEXT(FAILED);
    return *free = memory() - held, *total = memory(), 0;
}

int cuMemAlloc_v2(u64* start, size_t len) {
    ENTER_IN_CONTEXT(OUT_OF_MEMORY);
    if (held + len > memory()) return OUT_OF_MEMORY;
    counts["most memory"] = std::max(counts["most memory"], held += len);
    return *start = allocate(on_card, len), 0;
}

int cuMemHostAlloc(u64* start, size_t len, unsigned flags) {
    ENTER_IN_CONTEXT(OUT_OF_MEMORY);
    return flags ? INVALID : (*start = allocate(pinned, len), 0);
}

int cuMemFree_v2(u64 start) {
    ENTER_IN_CONTEXT(FAILED);
    return held -= on_card.at(start), on_card.erase(start), free((void*)start), 0;
}

int cuMemFreeHost(u64 start) {
    ENTER_IN_CONTEXT(FAILED);
    return require(pinned.erase(start), "not pinned"), free((void*)start), 0;
}

int cuStreamCreate(Stream** stream, unsigned) {
    ENTER_IN_CONTEXT(FAILED);
    return *stream = new Stream, 0;
}

int cuStreamDestroy_v2(Stream* stream) { return require(stream->empty(), "work was abandoned"), delete stream, 0; }

int cuStreamSynchronize(Stream* stream) {
    std::lock_guard guard(mutex);
    const bool fails = fault(__func__);
    if (!fails) std::for_each(stream->begin(), stream->end(), [](auto& work) { work(); });
    busy_streams -= !stream->empty();
    stream->clear();
    return fails ? FAILED : 0;
}

int cuMemcpyHtoDAsync_v2(u64 to, u64 from, size_t len, Stream* stream) {
    ENTER_IN_CONTEXT(FAILED);
    counts["bytes up"] += len;
    return queue(stream, [=] { memcpy(within(on_card, to, len), within(pinned, from, len), len); });
}

int cuMemcpyDtoHAsync_v2(u64 to, u64 from, size_t len, Stream* stream) {
    ENTER_IN_CONTEXT(FAILED);
    return queue(stream, [=] { memcpy(within(pinned, to, len), within(on_card, from, len), len); });
}

int cuMemsetD8Async(u64 start, u8 byte, size_t len, Stream* stream) {
    ENTER_IN_CONTEXT(FAILED);
    return queue(stream, [=] { memset(within(on_card, start, len), byte, len); });
}

int cuModuleLoadData(char** module, const char* ptx) {
    ENTER_IN_CONTEXT(218);
    return *module = strdup(ptx), 0;
}

int cuModuleGetFunction(void** function, const char* module, const char* name) {
    const std::map<std::string, void*> kernels = KERNELS;
    if (!strstr(module, (".entry " + std::string(name) + "(").c_str())) return 500;
    return *function = kernels.at(name), 0;
}

int cuLaunchKernel(Kernel kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned, Stream* stream, u64** arguments, void**) {
    ENTER_IN_CONTEXT(FAILED);
    if (!blocks || threads != THREADS || y * z * threads_y * threads_z != 1) return INVALID;
    const u64 a = *arguments[0], b = *arguments[1], c = *arguments[2], d = *arguments[3];
    return queue(stream, [=] { run_grid(blocks, threads, [=] { kernel(a, b, c, d); }); });
}

int nvcompGetProperties(u32* properties) { return properties[0] = setting("DOUBLE_NVCOMP", 6000), 0; }

static int temp_size(size_t version, size_t streams, Options options, size_t* bytes, size_t total) {
    require(setting("DOUBLE_NVCOMP", 6000) / 1000 == version && options.backend == 2, "the wrong call or back end");
    return *bytes = temp_needed(streams, total), 0;
}

static int decompress(const char* codec, size_t (*unpack)(void*, size_t, const void*, size_t), u64 inputs, u64 input_sizes,
                      u64 capacities, u64 sizes, size_t streams, u64 temp, size_t temp_bytes, u64 outputs,
                      Options options, u64 statuses, Stream* stream) {
    ENTER_IN_CONTEXT(1000);
    require(options.backend == 2 && std::count(options.rest, options.rest + 60, 0) == 60 && temp % 8 == 0, "bad options");
    counts[codec] += streams;
    return queue(stream, [=] {
        size_t total = 0;
        for (size_t at = 0; at < streams; at++) {
            const u64 in = table<u64>(inputs, streams)[at], len = table<u64>(input_sizes, streams)[at];
            const u64 out = table<u64>(outputs, streams)[at], capacity = table<u64>(capacities, streams)[at];
            require(in % 8 == 0 && out % 8 == 0 && len && capacity, "a misaligned or empty stream");
            const size_t size = unpack(within(on_card, out, capacity), capacity, within(on_card, in, len), len);
            require(size <= capacity || unpack == unpack_lz4, "undefined behaviour on a damaged stream");
            table<int>(statuses, streams)[at] = size > capacity || fault("status") ? CANNOT_DECOMPRESS : 0;
            table<u64>(sizes, streams)[at] = size - fault("size");
            *(u8*)out ^= fault("bit");
            total += capacity;
        }
        counts["bytes decoded"] += total;
        require(temp_bytes >= temp_needed(streams, total), "too little scratch space");
        memset(within(on_card, temp, temp_bytes), 0x5A, temp_needed(streams, total));
    });
}

#define DECODER(Codec, unpack)                                                                                         \
    int nvcompBatched##Codec##DecompressGetTempSizeAsync(size_t n, size_t, Options o, size_t* bytes, size_t total) {   \
        return temp_size(5, n, o, bytes, total);                                                                       \
    }                                                                                                                  \
    int nvcompBatched##Codec##DecompressGetTempSize(size_t n, size_t, Options o, size_t* bytes, size_t total, void*) { \
        return temp_size(6, n, o, bytes, total);                                                                       \
    }                                                                                                                  \
    int nvcompBatched##Codec##DecompressAsync(u64 a, u64 b, u64 c, u64 d, size_t n, u64 temp, size_t bytes, u64 out,   \
                                              Options o, u64 statuses, Stream* stream) {                               \
        return decompress(#Codec, unpack, a, b, c, d, n, temp, bytes, out, o, statuses, stream);                       \
    }

DECODER(LZ4, unpack_lz4)
DECODER(Zstd, ZSTD_decompress)
DECODER(Deflate, inflate_raw)
}
