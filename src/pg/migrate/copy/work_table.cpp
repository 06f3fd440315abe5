#include "pg/migrate/copy/work_table.h"

#include "pg/base/extension.h"
#include "pg/migrate/look_up.h"

namespace snowflake {
namespace {

const char* work_table_name(const char* purpose, Oid source) {
    return psprintf("%s_%u", purpose, source);
}

Oid work_schema() {
    return get_namespace_oid("_snowflake", false);
}

// The view's query, which pg_upgrade needs. It fails when run, because REFRESH ... CONCURRENTLY
// would otherwise delete the rows and leave no trace.
Query* refusing_query(TupleDesc columns) {
    Query* query = makeNode(Query);
    query->commandType = CMD_SELECT;
    query->canSetTag = true;
    for (int i = 0; i < columns->natts; i++) {
        const Form_pg_attribute column = TupleDescAttr(columns, i);
        Const* null = makeNullConst(column->atttypid, column->atttypmod, column->attcollation);
        query->targetList = lappend(query->targetList,
                                    makeTargetEntry(as_expr(null), static_cast<AttrNumber>(i + 1),
                                                    pstrdup(NameStr(column->attname)), false));
    }
    List* name =
        list_make2(makeString(pstrdup("_snowflake")), makeString(pstrdup("refuse_refresh")));
    FuncExpr* refusal = makeFuncExpr(LookupFuncName(name, 0, nullptr, false), BOOLOID, NIL,
                                     InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
    query->jointree = makeFromExpr(NIL, as_node(refusal));
    return query;
}

// The query must not depend on a user's type or collation. DROP ... CASCADE of one would go from
// the query to the view, and from the view to the extension.
void store_query(Oid view, TupleDesc columns) {
    StoreViewQuery(view, refusing_query(columns), false);
    CommandCounterIncrement();
    const Oid rule = get_rewrite_oid(view, ViewSelectRuleName, false);
    deleteDependencyRecordsForClass(RewriteRelationId, rule, TypeRelationId, DEPENDENCY_NORMAL);
    deleteDependencyRecordsForClass(RewriteRelationId, rule, CollationRelationId,
                                    DEPENDENCY_NORMAL);
}

Oid define_index(Oid table, IndexStmt* definition, bool build) {
    definition->idxname = nullptr;
    definition->relation = makeRangeVar(pstrdup("_snowflake"), get_rel_name(table), -1);
    const Oid index = define_index_unchecked(table, definition, build);
    CommandCounterIncrement();
    return index;
}

}  // namespace

bool is_work_table(Oid table) {
    return get_rel_relkind(table) == RELKIND_MATVIEW && get_rel_namespace(table) == work_schema() &&
           getExtensionOfObject(RelationRelationId, table) == get_extension_oid("snowflake", false);
}

Oid find_work_table(const char* purpose, Oid source) {
    const Oid table = get_relname_relid(work_table_name(purpose, source), work_schema());
    return OidIsValid(table) && is_work_table(table) ? table : InvalidOid;
}

Relation open_work_table(const char* purpose, Oid source, LOCKMODE mode) {
    const Oid table = find_work_table(purpose, source);
    if (!OidIsValid(table))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("work table %s does not exist", work_table_name(purpose, source)),
                errhint("Call snowflake_migrate_online() again."));
    require_owner(table);
    return table_open(table, mode);
}

Oid create_work_table(const WorkTable& table) {
    const Oid id = heap_create_with_catalog(
        work_table_name(table.purpose, table.source), work_schema(), table.tablespace, InvalidOid,
        InvalidOid, InvalidOid, table.owner, HEAP_TABLE_AM_OID, table.columns, NIL, RELKIND_MATVIEW,
        table.persistence, false, false, ONCOMMIT_NOOP, table.options, false, false, true,
        table.source, nullptr);
    CommandCounterIncrement();
    // The last argument becomes the TOAST table's relrewrite.
    NewHeapCreateToastTable(id, table.toast_options, AccessExclusiveLock, table.source);
    store_query(id, table.columns);
    const ObjectAddress member{RelationRelationId, id, 0};
    const ObjectAddress extension{ExtensionRelationId, get_extension_oid("snowflake", false), 0};
    recordDependencyOn(&member, &extension, DEPENDENCY_EXTENSION);
    // Without this dependency the server refuses to move it to a schema that its owner could drop,
    // which would take the extension along.
    deleteDependencyRecordsForClass(RelationRelationId, id, NamespaceRelationId, DEPENDENCY_NORMAL);
    CommandCounterIncrement();
    Relation view = table_open(id, NoLock);
    SetMatViewPopulatedState(view, true);
    table_close(view, NoLock);
    return id;
}

void mark_unbuilt(Oid index) {
    Relation catalog = table_open(IndexRelationId, RowExclusiveLock);
    HeapTuple row = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
    if (!HeapTupleIsValid(row)) elog(ERROR, "cache lookup failed for index %u", index);
    auto* state = reinterpret_cast<Form_pg_index>(GETSTRUCT(row));
    state->indisready = false;
    state->indisvalid = false;
    CatalogTupleUpdate(catalog, &row->t_self, row);
    CacheInvalidateRelcacheByRelid(state->indrelid);
    table_close(catalog, RowExclusiveLock);
    CommandCounterIncrement();
}

Oid add_unbuilt_index(Oid table, IndexStmt* definition) {
    const Oid index = define_index(table, definition, false);
    mark_unbuilt(index);
    return index;
}

Oid add_key_index(Oid table, AttrNumber number, bool build) {
    IndexElem* column = makeNode(IndexElem);
    column->name = get_attname(table, number, false);
    IndexStmt* definition = makeNode(IndexStmt);
    definition->accessMethod = pstrdup("btree");
    definition->indexParams = list_make1(column);
    definition->unique = true;
    return build ? define_index(table, definition, true) : add_unbuilt_index(table, definition);
}

void require_owner_or_heir(Oid table) {
    const char* number = is_work_table(table) ? strchr(get_rel_name(table), '_') : nullptr;
    const Oid source = number != nullptr ? atooid(number + 1) : InvalidOid;
    if (get_rel_name(source) == nullptr || !owns_relation(source)) require_owner(table);
}

void drop_work_table(Oid table) {
    LockRelationOid(table, AccessExclusiveLock);
    empty_kept_cache(table);
    deleteDependencyRecordsForClass(RelationRelationId, table, ExtensionRelationId,
                                    DEPENDENCY_EXTENSION);
    CommandCounterIncrement();
    const ObjectAddress object{RelationRelationId, table, 0};
    performDeletion(&object, DROP_RESTRICT, PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
}

Oid dropped_column_type() {
    return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("dropped_column"),
                           ObjectIdGetDatum(work_schema()));
}

Datum without_autovacuum(Datum options) {
    List* off = list_make1(
        makeDefElem(pstrdup("autovacuum_enabled"), as_node(makeString(pstrdup("false"))), -1));
    return transformRelOptions(options, off, nullptr, nullptr, false, false);
}

}  // namespace snowflake

// Drops a work table of the caller's. A log takes its trigger along.
SNOWFLAKE_FUNCTION(snowflake_drop_work_table) {
    const Oid table = PG_GETARG_OID(0);
    PreventCommandIfReadOnly("dropping a work table");
    snowflake::require_owner_or_heir(table);
    if (!snowflake::is_work_table(table))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("\"%s\" is not a migration's work table", get_rel_name(table)));
    snowflake::drop_work_table(table);
    PG_RETURN_VOID();
}
