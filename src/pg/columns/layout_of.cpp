// snowflake_layout_of()
#include "pg/base/catalog_rows.h"
#include "pg/columns/layouts.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// The column of a one-column primary key, or InvalidAttrNumber.
AttrNumber primary_key_column(Relation table) {
    AttrNumber column = InvalidAttrNumber;
    List* indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); ++i) {
        HeapTuple row = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(list_nth_oid(indexes, i)));
        if (!HeapTupleIsValid(row)) continue;
        const auto* index = reinterpret_cast<Form_pg_index>(GETSTRUCT(row));
        if (index->indisprimary && index->indnkeyatts == 1) column = index->indkey.values[0];
        ReleaseSysCache(row);
    }
    return column;
}

// The layout that all the table's generating columns share.
const Layout* only_layout(Relation table) {
    const Layout* found = nullptr;
    for (int column = 1; column <= RelationGetNumberOfAttributes(table); ++column) {
        const Layout* layout =
            generated_layout(RelationGetRelid(table), static_cast<AttrNumber>(column));
        if (layout == nullptr) continue;
        if (found != nullptr && *found != *layout) {
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("table \"%s\" has more than one layout", RelationGetRelationName(table)),
                    errdetail("Its columns generate in \"%s\" and in \"%s\".", layout_name(*found),
                              layout_name(*layout)),
                    errhint("Name the column in the key argument."));
        }
        found = layout;
    }
    return found;
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_layout_of) {
    if (PG_ARGISNULL(0)) PG_RETURN_NULL();
    Relation table = try_relation_open(PG_GETARG_OID(0), AccessShareLock);
    if (table == nullptr) PG_RETURN_NULL();
    const AttrNumber key = PG_ARGISNULL(1) ? primary_key_column(table)
                                           : named_column(table, NameStr(*PG_GETARG_NAME(1)));
    const Layout* layout = key != InvalidAttrNumber ? generated_layout(RelationGetRelid(table), key)
                                                    : only_layout(table);
    relation_close(table, AccessShareLock);
    if (layout == nullptr) PG_RETURN_NULL();
    return layout_datum(*layout);
}

}  // namespace snowflake
