// Takes in the records that a dump brings. The constraints of the tables that carry them call these
// functions, and the rows are deleted before anyone else can read them.
#include "core/generator/mark.h"

#include "pg/import/transaction.h"

namespace snowflake {
namespace {

bool is_sound(const Reservation& row, Bytes runs) {
    if (runs.size > Reservations::kMostRunBytes) return false;
    if (row.series == Series{})
        return row.first_tick >= kFirstEpochMs && row.first_tick <= kMaxMarkMs;
    const int64_t sequence_bits = row.series.shape & 0xff;
    return sequence_bits <= kMaxFieldBits && row.first_tick >= 0 && row.first_tick < row.end_tick &&
           row.end_tick <= (INT64_MAX >> sequence_bits) && row.first_sequence >= 0 &&
           row.first_sequence < row.end_sequence && row.end_sequence <= int64_t{1} << sequence_bits;
}

}  // namespace

// The first two arguments are a table and its column in a dump of 0.2.0, which make no difference.
SNOWFLAKE_FUNCTION(snowflake_merge_ids) {
    PreventCommandIfReadOnly("restoring snowflake's imported IDs");
    Reservations(AccessShareLock).close();  // an earlier catalog has another record
    empty_at_commit("restored_ids");
    if (PG_ARGISNULL(2) || PG_ARGISNULL(3)) PG_RETURN_BOOL(false);
    const int32_t lane = PG_GETARG_INT32(2);
    if (lane < 0 || lane >= kMostLanes) PG_RETURN_BOOL(false);
    GivenIds& given = restored_ids(lane);
    ArrayIterator elements = array_create_iterator(PG_GETARG_ARRAYTYPE_P(3), 0, nullptr);
    Datum element = 0;
    for (bool is_null = false; array_iterate(elements, &element, &is_null);) {
        const int64_t id = is_null ? -1 : DatumGetInt64(element);
        if (id >= 0 && !given.given_earlier(id)) given.add(id);
    }
    PG_RETURN_BOOL(true);
}

SNOWFLAKE_FUNCTION(snowflake_merge_reservation) {
    PreventCommandIfReadOnly("restoring snowflake's reserved IDs");
    empty_at_commit("restored_reservations");
    const Reservation row{{PG_GETARG_INT64(0), PG_GETARG_INT64(1), PG_GETARG_INT64(2)},
                          PG_GETARG_INT64(3),
                          PG_GETARG_INT64(4),
                          PG_GETARG_INT64(5),
                          PG_GETARG_INT64(6)};
    const bytea* packed = PG_GETARG_BYTEA_PP(7);
    const Bytes runs{reinterpret_cast<const uint8_t*>(VARDATA_ANY(packed)),
                     static_cast<int>(VARSIZE_ANY_EXHDR(packed))};
    if (!is_sound(row, runs)) PG_RETURN_BOOL(false);
    Reservations table(RowExclusiveLock);
    table.append(row, runs);
    table.close();
    PG_RETURN_BOOL(true);
}

}  // namespace snowflake
