// _snowflake.reserved_ids: a log of IDs that are spoken for. It is written as a sequence is,
// outside any transaction, so a row counts for everyone at once. Rows are born frozen and only ever
// appended, so the table dumps, replicates and upgrades like any other.
#pragma once

#include <cstdint>

#include "core/layout/layout.h"
#include "pg/base/compat.h"

namespace snowflake {

// The IDs that one worker number has in all layouts that count alike. {} is no series.
struct Series {
    int64_t epoch_ms;
    int64_t shape;  // the tick's length, and where the time and the sequence are
    int64_t node_bits;

    static Series of(const Layout& layout, int64_t node_bits) {
        return {layout.epoch_ms,
                int64_t{layout.tick_ms} << 24 | layout.shift[kTime] << 16 |
                    layout.shift[kSequence] << 8 | layout.bits[kSequence],
                node_bits};
    }

    bool operator==(const Series&) const = default;
};

// A row's fixed columns: some sequence numbers in each of some ticks. A row that has runs reserves
// only those. One of no series gives the generator the lower half of every tick, in any layout,
// from the Unix millisecond first_tick on.
struct Reservation {
    Series series;
    int64_t first_tick;
    int64_t end_tick;
    int64_t first_sequence;
    int64_t end_sequence;
    uint64_t transaction = 0;  // if there is one, the row lapses should that roll back

    bool covers(const Reservation& other) const {
        return series == other.series && first_tick <= other.first_tick &&
               end_tick >= other.end_tick && first_sequence <= other.first_sequence &&
               end_sequence >= other.end_sequence;
    }
};

struct Bytes {
    const uint8_t* data = nullptr;
    int size = 0;
};

class Reservations {
public:
    static constexpr int kMostRunBytes = 1900;  // four such rows fill a page

    // The table, or InvalidOid if the catalog is of an earlier release.
    static Oid find();

    // Asks for an update if there is no table. The lock lasts for the transaction.
    explicit Reservations(LOCKMODE mode);
    void close() { table_close(relation, NoLock); }

    // Returns the place in the WAL that a caller with no commit to come must flush.
    XLogRecPtr append(const Reservation& row, Bytes runs = {});

    BlockNumber pages() const { return RelationGetNumberOfBlocks(relation); }

    // Calls `visit` with the offset, columns and runs of a page's rows from `first` on, until it
    // returns false. Returns the place in the WAL of the page's last change.
    template <typename Visit>
    XLogRecPtr read(BlockNumber block, OffsetNumber first, Visit visit) const {
        CHECK_FOR_INTERRUPTS();
        const Buffer buffer = ReadBuffer(relation, block);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        Page page = BufferGetPage(buffer);
        const OffsetNumber last = PageGetMaxOffsetNumber(page);
        for (OffsetNumber offset = first; offset <= last; ++offset) {
            ItemId item = PageGetItemId(page, offset);
            if (!ItemIdIsNormal(item)) continue;
            const auto* header = reinterpret_cast<HeapTupleHeader>(PageGetItem(page, item));
            const char* columns = reinterpret_cast<const char*>(header) + header->t_hoff;
            const char* runs = columns + sizeof(Reservation);
            if (!visit(offset, *reinterpret_cast<const Reservation*>(columns),
                       Bytes{reinterpret_cast<const uint8_t*>(VARDATA_ANY(runs)),
                             static_cast<int>(VARSIZE_ANY_EXHDR(runs))})) {
                break;
            }
        }
        const XLogRecPtr written = BufferGetLSNAtomic(buffer);
        UnlockReleaseBuffer(buffer);
        return written;
    }

    Relation relation;
};

}  // namespace snowflake
