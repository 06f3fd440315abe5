// Saves a materialized view's rows, and puts them back once it has been made again WITH NO DATA.
//
// SQL can fill one only by running its query, which would replace a snapshot of the past with the
// present, and hold the migration's locks for as long as that takes.
#include "pg/migrate/owner.h"
#include "pg/migrate/storage.h"
#include "pg/migrate/versions/transfer.h"

using namespace snowflake;

namespace {

Relation open_own_heap(Oid id) {
    require_owner(id);
    Relation table = table_open(id, AccessExclusiveLock);
    const char kind = table->rd_rel->relkind;
    if ((kind != RELKIND_RELATION && kind != RELKIND_MATVIEW) || !is_heap(table) ||
        IsSystemRelation(table) || OidIsValid(table->rd_rel->relrewrite) ||
        RELATION_IS_OTHER_TEMP(table))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a table or a materialized view in a heap",
                       RelationGetRelationName(table)));
    return table;
}

// Nothing is lost by emptying it, and it has no rule that a row could break.
bool is_blank(Relation table) {
    if (table->rd_rel->relkind == RELKIND_MATVIEW) return !RelationIsPopulated(table);
    return table->rd_createSubid != InvalidSubTransactionId && table->trigdesc == nullptr &&
           RelationGetDescr(table)->constr == nullptr && !table->rd_rel->relispartition &&
           !table->rd_rel->relhasindex && RelationGetNumberOfBlocks(table) == 0;
}

}  // namespace

// Gives the second relation the row versions of the first, with each column cast to the one in its
// position.
SNOWFLAKE_FUNCTION(snowflake_copy_versions) {
    PreventCommandIfReadOnly("copying rows");
    PreventCommandIfParallelMode("copying rows");
    Relation source = open_own_heap(PG_GETARG_OID(0));
    Relation target = open_own_heap(PG_GETARG_OID(1));
    if (!is_blank(target) || source == target)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("\"%s\" is neither a new, bare table nor an unpopulated materialized view",
                       RelationGetRelationName(target)));
    discard_storage(target);
    if (target->rd_rel->relkind == RELKIND_MATVIEW) SetMatViewPopulatedState(target, true);
    if (OidIsValid(target->rd_rel->reltoastrelid)) reindex_table(target->rd_rel->reltoastrelid, 0);
    table_close(target, NoLock);

    TupleDesc columns = RelationGetDescr(source);
    List* values = NIL;
    for (int i = 0; i < columns->natts; i++) values = lappend(values, column_value(columns, i));
    Destination* to = Destination::open(PG_GETARG_OID(1), PG_GETARG_OID(0), columns);
    to->conversion->use_values(cast_to_columns(values, to->table, COERCION_EXPLICIT));
    transfer(source, list_make1(to));
    to->close(true);
    table_close(source, NoLock);
    PG_RETURN_VOID();
}
