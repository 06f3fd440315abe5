// Makes a dump fail if its snapshot is from before a migration of one of its tables.
//
// pg_dump takes its snapshot before its locks. One that waited for ours would pair the old catalog
// with the new rows, and lose the indexes that were made again. It runs no code of ours, but it
// does print each table's policies. So we leave a policy that only older snapshots can see: made
// before all transactions, and dropped by this one. Printing its constant fails.
#include "pg/migrate/versions/older_dumps.h"

#include "pg/base/catalog_rows.h"
#include "pg/migrate/versions/page_edit.h"

using namespace snowflake;

namespace {

// It lets every row pass, and is only for a superuser.
HeapTuple form_policy(Relation policies, Oid table, Oid type) {
    const Oid id = GetNewOidWithIndex(policies, PolicyOidIndexId, Anum_pg_policy_oid);
    NullTest* condition = makeNode(NullTest);
    condition->arg =
        as_expr(makeConst(type, -1, InvalidOid, sizeof id, ObjectIdGetDatum(id), false, true));
    condition->nulltesttype = IS_NOT_NULL;
    NameData name;
    namestrcpy(&name, psprintf("snowflake_migrated_%u", id));
    Datum role = ObjectIdGetDatum(BOOTSTRAP_SUPERUSERID);
    Datum values[Natts_pg_policy] = {
        ObjectIdGetDatum(id),
        NameGetDatum(&name),
        ObjectIdGetDatum(table),
        CharGetDatum(ACL_SELECT_CHR),
        BoolGetDatum(false),
        PointerGetDatum(construct_array(&role, 1, OIDOID, sizeof(Oid), true, TYPALIGN_INT)),
        CStringGetTextDatum(nodeToString(condition))};
    bool nulls[Natts_pg_policy] = {};
    nulls[Anum_pg_policy_polwithcheck - 1] = true;
    return heap_form_tuple(RelationGetDescr(policies), values, nulls);
}

bool policy_exists(Oid id) {
    return rows_about(id, PolicyRelationId, PolicyOidIndexId, Anum_pg_policy_oid) != NIL;
}

}  // namespace

// Freezing is not undone by a rollback, which would leave the policy in force. So it comes last.
void snowflake::fail_older_dumps(const List* tables) {
    const Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("dump_guard"),
                                     ObjectIdGetDatum(get_namespace_oid("_snowflake", true)));
    if (!OidIsValid(type)) return;
    PushActiveSnapshot(GetTransactionSnapshot());
    Relation policies = table_open(PolicyRelationId, RowExclusiveLock);
    List* rows = NIL;
    for (int i = 0; i < list_length(tables); i++) {
        LOCKTAG tag;  // a subtransaction that was rolled back has let go of it
        SET_LOCKTAG_RELATION(tag, MyDatabaseId, list_nth_oid(tables, i));
        if (!holds_lock(tag, AccessExclusiveLock)) continue;
        rows = lappend(rows, form_policy(policies, list_nth_oid(tables, i), type));
        CatalogTupleInsert(policies, static_cast<HeapTuple>(llast(rows)));
    }
    CommandCounterIncrement();
    for (auto* row : Each<HeapTupleData>{rows}) CatalogTupleDelete(policies, &row->t_self);
    for (const auto* row : Each<HeapTupleData>{rows}) {
        const PageEdit edit = PageEdit::begin(policies, ItemPointerGetBlockNumber(&row->t_self));
        HeapTupleHeaderSetXminFrozen(edit.row_at(row->t_self.ip_posid).t_data);
        edit.finish();
    }
    table_close(policies, RowExclusiveLock);
    CommandCounterIncrement();
    PopActiveSnapshot();
}

// The value is the policy's OID. That exists only if the commit failed at the last moment, and then
// a dump must go on: 0 stands for it.
SNOWFLAKE_FUNCTION(snowflake_dump_guard_out) {
    if (OidIsValid(PG_GETARG_OID(0)) && !policy_exists(PG_GETARG_OID(0)))
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("a table has been migrated since this transaction took its snapshot"),
                errdetail("Its definition in that snapshot does not fit its rows."),
                errhint("Run the dump again."));
    PG_RETURN_CSTRING(pstrdup("0"));
}
