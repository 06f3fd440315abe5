#include "pg/generator/reservations.h"

#include "pg/base/extension.h"
#include "pg/generator/frozen_row.h"

namespace snowflake {
namespace {

HeapTuple form_row(Relation table, const Reservation& row, Bytes runs) {
    text* packed = cstring_to_text_with_len(
        runs.size > 0 ? reinterpret_cast<const char*>(runs.data) : "", runs.size);
    Datum values[] = {Int64GetDatum(row.series.epoch_ms),
                      Int64GetDatum(row.series.shape),
                      Int64GetDatum(row.series.node_bits),
                      Int64GetDatum(row.first_tick),
                      Int64GetDatum(row.end_tick),
                      Int64GetDatum(row.first_sequence),
                      Int64GetDatum(row.end_sequence),
                      UInt64GetDatum(row.transaction),
                      PointerGetDatum(packed)};
    bool nulls[lengthof(values)] = {};
    if (RelationGetNumberOfAttributes(table) != lengthof(values)) {
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("table _snowflake.reserved_ids has been altered"),
                errhint("Dump the database, and restore it."));
    }
    HeapTuple tuple = heap_form_tuple(RelationGetDescr(table), values, nulls);
    pfree(packed);
    return tuple;
}

}  // namespace

Oid Reservations::find() {
    static Oid table = InvalidOid;
    return find_internal_table(table, "reserved_ids");
}

Reservations::Reservations(LOCKMODE mode) {
    const Oid table = find();
    if (table == InvalidOid) ask_for_update();
    relation = table_open(table, mode);
}

XLogRecPtr Reservations::append(const Reservation& row, Bytes runs) {
    return append_frozen(relation, form_row(relation, row, runs));
}

}  // namespace snowflake
