// A map's rows as a hash table, so that a pass over a big table need not descend an index for each.
//
// It lives in a temporary file that is mapped into memory. So it takes no private memory however
// large it is, and the kernel can drop its pages. It may lack rows, and so a miss proves nothing.
//
// The file is written once, from start to end: pages that were changed at random would go to the
// disk again and again. For that the rows are first dealt into parts, of which one fits in memory.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

struct ValueType {
    int16 length;
    bool by_value;
};

class MapCache {
public:
    // Reads the first two columns of every row. The cache lasts as long as `memory`.
    static MapCache* load(Relation map, MemoryContext memory);

    // No fewer than the map has.
    static uint64 most_rows(Relation map);

    bool find(Datum old_id, Datum* new_id) const;

    // Gives up the file. Nothing is found from then on.
    void empty();

private:
    // In the file it has the end of each bucket, and then the buckets' entries: old ID, new ID.
    struct Part {
        uint64 start;
        uint32 entries;
        uint32 entry_bytes;
        uint32 buckets;  // a power of two
    };

    uint32 part_of(uint64 hash) const { return static_cast<uint32>((hash >> 32) * count_ >> 32); }
    Size entry_size(const char* entry) const;
    void deal_rows(Relation map, BufFile** dealt);
    void write_part(Part* part, BufFile* dealt, File file);

    ValueType old_type_;
    ValueType new_type_;
    Part* parts_;
    uint32 count_;
    char* file_;
    uint64 file_bytes_;
};

}  // namespace snowflake
