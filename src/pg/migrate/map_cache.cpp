#include <sys/mman.h>
#include <bit>
#include <cstring>
#include <numeric>

#include "pg/migrate/map_cache.h"

#include "pg/base/on_reset.h"

namespace snowflake {
namespace {

constexpr uint64 kSmallestRowBytes = 44;  // two bigints, with the row's header and pointer
constexpr uint64 kRowsInAPart = 1 << 20;
constexpr Size kMostBytesInAPart = 128 << 20;
constexpr int kNeighbourBits = 8;

struct Bytes {
    const char* data;
    size_t size;
};

size_t stored_size(const char* stored, ValueType type) {
    if (type.by_value) return sizeof(Datum);
    return type.length > 0 ? type.length : VARSIZE(stored);
}

Bytes bytes_of(const Datum& value, ValueType type) {
    const char* data = reinterpret_cast<const char*>(&value);
    if (!type.by_value)
        data = type.length > 0 ? DatumGetPointer(value)
                               : reinterpret_cast<const char*>(PG_DETOAST_DATUM(value));
    return {data, stored_size(data, type)};
}

uint64 hash_bytes_of(const void* data, size_t size) {
    return hash_bytes_extended(static_cast<const unsigned char*>(data), static_cast<int>(size), 0);
}

// Integers that are neighbours get buckets that are, since a table's rows come nearly in order.
uint64 hash_of(const char* stored, ValueType type) {
    if (!type.by_value) return hash_bytes_of(stored, stored_size(stored, type));
    const Datum number = *reinterpret_cast<const Datum*>(stored);
    const Datum high = number >> kNeighbourBits;
    return hash_bytes_of(&high, sizeof high) + number % (1 << kNeighbourBits);
}

ValueType type_of(Relation map, int column) {
    const auto* attribute = TupleDescAttr(RelationGetDescr(map), column);
    return {attribute->attlen, attribute->attbyval};
}

[[noreturn]] void fail_on_file(const char* action) {
    ereport(ERROR, errcode_for_file_access(), errmsg("could not %s a temporary file: %m", action));
    pg_unreachable();
}

void append(BufFile* file, Bytes bytes) {
    static char padding[MAXIMUM_ALIGNOF];
    BufFileWrite(file, const_cast<char*>(bytes.data), bytes.size);
    if (const size_t rest = MAXALIGN(bytes.size) - bytes.size) BufFileWrite(file, padding, rest);
}

}  // namespace

uint64 MapCache::most_rows(Relation map) {
    return uint64{RelationGetNumberOfBlocks(map)} * BLCKSZ / kSmallestRowBytes;
}

MapCache* MapCache::load(Relation map, MemoryContext memory) {
    auto* cache = static_cast<MapCache*>(MemoryContextAllocZero(memory, sizeof(MapCache)));
    cache->old_type_ = type_of(map, 0);
    cache->new_type_ = type_of(map, 1);
    cache->count_ = static_cast<uint32>(most_rows(map) / kRowsInAPart + 1);
    cache->parts_ =
        static_cast<Part*>(MemoryContextAllocZero(memory, cache->count_ * sizeof(Part)));

    auto** dealt = static_cast<BufFile**>(palloc(cache->count_ * sizeof(BufFile*)));
    for (uint32 i = 0; i < cache->count_; i++) dealt[i] = BufFileCreateTemp(false);
    cache->deal_rows(map, dealt);
    const File file = OpenTemporaryFile(false);
    for (uint32 i = 0; i < cache->count_; i++) {
        CHECK_FOR_INTERRUPTS();
        cache->write_part(&cache->parts_[i], dealt[i], file);
    }
    pfree(static_cast<void*>(dealt));

    void* mapped = cache->file_bytes_ > SIZE_MAX / 2 ? MAP_FAILED
                                                     : mmap(nullptr, cache->file_bytes_, PROT_READ,
                                                            MAP_SHARED, FileGetRawDesc(file), 0);
    FileClose(file);
    if (mapped == MAP_FAILED) return cache;
    cache->file_ = static_cast<char*>(mapped);
    on_reset(
        memory, [](void* ours) { static_cast<MapCache*>(ours)->empty(); }, cache);
    return cache;
}

void MapCache::empty() {
    if (file_ != nullptr) munmap(file_, file_bytes_);
    file_ = nullptr;
}

Size MapCache::entry_size(const char* entry) const {
    const Size old_size = MAXALIGN(stored_size(entry, old_type_));
    return old_size + MAXALIGN(stored_size(entry + old_size, new_type_));
}

void MapCache::deal_rows(Relation map, BufFile** dealt) {
    TupleTableSlot* row = table_slot_create(map, nullptr);
    TableScanDesc scan = table_beginscan(map, GetActiveSnapshot(), 0, nullptr);
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake map row", ALLOCSET_SMALL_SIZES);
    while (table_scan_getnextslot(scan, ForwardScanDirection, row)) {
        CHECK_FOR_INTERRUPTS();
        slot_getsomeattrs(row, 2);
        if (row->tts_isnull[0] || row->tts_isnull[1]) continue;
        MemoryContextReset(scratch);
        MemoryContext outer = MemoryContextSwitchTo(scratch);
        const Bytes from = bytes_of(row->tts_values[0], old_type_);
        const Bytes to = bytes_of(row->tts_values[1], new_type_);
        MemoryContextSwitchTo(outer);
        const uint32 number = part_of(hash_of(from.data, old_type_));
        const Size bytes = parts_[number].entry_bytes + MAXALIGN(from.size) + MAXALIGN(to.size);
        if (bytes > kMostBytesInAPart) continue;
        append(dealt[number], from);
        append(dealt[number], to);
        parts_[number].entries++;
        parts_[number].entry_bytes = static_cast<uint32>(bytes);
    }
    MemoryContextDelete(scratch);
    table_endscan(scan);
    ExecDropSingleTupleTableSlot(row);
}

// Sorts the entries into their buckets by counting.
void MapCache::write_part(Part* part, BufFile* dealt, File file) {
    auto* entries = static_cast<char*>(palloc(part->entry_bytes));
    if (BufFileSeek(dealt, 0, 0, SEEK_SET) != 0 ||
        BufFileRead(dealt, entries, part->entry_bytes) != part->entry_bytes)
        fail_on_file("read");
    BufFileClose(dealt);

    part->start = file_bytes_;
    part->buckets = std::bit_ceil(part->entries / 2 + 2);
    const Size bytes = part->buckets * sizeof(uint32) + part->entry_bytes;
    auto* image = static_cast<char*>(palloc0(bytes));
    auto* ends = reinterpret_cast<uint32*>(image);
    char* sorted = image + part->buckets * sizeof(uint32);
    const auto each_entry = [&](auto visit) {
        for (const char* entry = entries; entry < entries + part->entry_bytes;) {
            const auto size = static_cast<uint32>(entry_size(entry));
            visit(entry, size, ends[hash_of(entry, old_type_) & (part->buckets - 1)]);
            entry += size;
        }
    };
    each_entry([](const char*, uint32 size, uint32& end) { end += size; });
    std::exclusive_scan(ends, ends + part->buckets, ends, uint32{0});
    each_entry([sorted](const char* entry, uint32 size, uint32& end) {
        std::memcpy(sorted + end, entry, size);
        end += size;
    });

    if (FileWrite(file, image, static_cast<int>(bytes), static_cast<off_t>(file_bytes_),
                  WAIT_EVENT_BUFFILE_WRITE) != static_cast<int>(bytes))
        fail_on_file("write to");
    file_bytes_ += bytes;
    pfree(image);
    pfree(entries);
}

bool MapCache::find(Datum old_id, Datum* new_id) const {
    if (file_ == nullptr) return false;
    const Bytes wanted = bytes_of(old_id, old_type_);
    const uint64 hash = hash_of(wanted.data, old_type_);
    const Part& part = parts_[part_of(hash)];
    const auto* ends = reinterpret_cast<const uint32*>(file_ + part.start);
    const auto* entries = reinterpret_cast<const char*>(ends + part.buckets);
    const uint64 bucket = hash & (part.buckets - 1);
    for (const char* entry = entries + (bucket > 0 ? ends[bucket - 1] : 0);
         entry < entries + ends[bucket]; entry += entry_size(entry)) {
        if (stored_size(entry, old_type_) != wanted.size ||
            std::memcmp(entry, wanted.data, wanted.size) != 0)
            continue;
        const char* value = entry + MAXALIGN(wanted.size);
        *new_id = new_type_.by_value ? *reinterpret_cast<const Datum*>(value)
                                     : datumCopy(PointerGetDatum(value), false, new_type_.length);
        return true;
    }
    return false;
}

}  // namespace snowflake
