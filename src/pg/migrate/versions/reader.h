// Reads a heap's row versions, and tells what each is to a snapshot. See README.md.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

enum class Fate : char {
    kAbsent,  // there is none, or the snapshot does not see that it was made
    kLive,
    kPast,  // removed, but an older snapshot may see it
    kGone,  // removed, and no snapshot on this server can see it
};

// The row's header is as the new table is to have it: without locks, and with an xmax only if the
// snapshot sees that.
struct Version {
    Fate fate;
    HeapTupleData row;

    TransactionId xmin() const { return HeapTupleHeaderGetRawXmin(row.t_data); }
    TransactionId xmax() const { return HeapTupleHeaderGetRawXmax(row.t_data); }
    bool was_updated() const {
        return fate != Fate::kLive && HeapTupleHeaderIndicatesMovedPartitions(row.t_data);
    }
};

inline bool is_heap(Relation table) {
    return table->rd_tableam == GetHeapamTableAmRoutine();
}

// The later of two, of which either may be invalid.
TransactionId later_xid(TransactionId a, TransactionId b);

// The oldest transaction ID that a copy of this table should be ready to hold.
TransactionId oldest_kept_xid(Relation table);

// Keeps every version that a snapshot can see now from counting as dead, until this statement ends.
// An index that is built meanwhile would otherwise lack some, which a standby might look for.
void hold_horizon(Relation table);

// Makes a standby wait for the snapshots that do not see `xid`, and then cancel them with 40001.
void end_standby_snapshots(Relation table, TransactionId xid);

struct VersionReader {
    Relation table;
    Snapshot snapshot;
    TransactionId freeze_before;  // the new table's relfrozenxid
    TransactionId horizon;        // no snapshot on this server is older
    TransactionId newest_lost;    // a snapshot that does not see this would be misled
    BlockNumber pages;
    BufferAccessStrategy strategy;
    PGAlignedBlock page;
    Version versions[MaxHeapTuplesPerPage];

    // The caller has locked the table, and then taken the snapshot.
    static VersionReader* open(Relation table, Snapshot snapshot, TransactionId freeze_before);
    void close();

    // What these two give lasts until the next call of either.
    const Version& read(ItemPointer address);
    int read_page(BlockNumber number);  // into `versions`; returns how many are not absent

    // Call it for a removed version that the new table will lack.
    void leave_out(const Version& version);

    // Visits the live and past versions of some pages, and leaves out the rest.
    template <typename Visit>
    void scan(BlockNumber first, BlockNumber end, Visit visit) {
        for (BlockNumber number = first; number < end; number++) {
            CHECK_FOR_INTERRUPTS();
            for (int i = 0, count = read_page(number); i < count; i++) {
                if (versions[i].fate == Fate::kGone)
                    leave_out(versions[i]);
                else
                    visit(versions[i]);
            }
        }
    }

private:
    int read_items(BlockNumber number, OffsetNumber first, OffsetNumber last);
    Fate judge(HeapTuple row, Buffer buffer, TransactionId* xmax) const;
    void settle_header(HeapTuple row, TransactionId xmax);
};

// Gives a header an xmax, or none. A version that was updated is marked as moved, since nothing
// links it to the next: whoever would follow it, or lock it, fails with 40001.
void set_xmax(HeapTupleHeader header, TransactionId xmax, bool was_updated);

}  // namespace snowflake
