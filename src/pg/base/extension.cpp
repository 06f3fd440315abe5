#include "pg/base/extension.h"

#include "pg/base/catalog_rows.h"
#include "pg/base/problem.h"

namespace snowflake {

namespace {

// Reads a catalog's row by name, past any cache. NULL if there is none.
template <typename Form>
Form read_row(Oid catalog, Oid index, AttrNumber name_column, const char* name) {
    Relation rows = table_open(catalog, AccessShareLock);
    ScanKeyData by_name;
    ScanKeyInit(&by_name, name_column, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum(name));
    SysScanDesc scan = systable_beginscan(rows, index, true, nullptr, 1, &by_name);
    HeapTuple row = heap_copytuple(systable_getnext(scan));
    systable_endscan(scan);
    table_close(rows, AccessShareLock);
    return row ? reinterpret_cast<Form>(GETSTRUCT(row)) : nullptr;
}

// The cache says that it is absent for a moment after an update has committed.
Oid schema_of_internal_name() {
    const Oid cached = get_namespace_oid("_snowflake", true);
    if (cached != InvalidOid) return cached;
    InvalidateCatalogSnapshot();
    const auto row = read_row<Form_pg_namespace>(NamespaceRelationId, NamespaceNameIndexId,
                                                 Anum_pg_namespace_nspname, "_snowflake");
    return row ? row->oid : InvalidOid;
}

}  // namespace

Oid extension_schema() {
    const auto row = read_row<Form_pg_extension>(ExtensionRelationId, ExtensionNameIndexId,
                                                 Anum_pg_extension_extname, "snowflake");
    return row ? row->extnamespace : InvalidOid;
}

Oid internal_schema() {
    // Beside a 0.1.0 catalog anyone may have made a schema of this name, so it must be a member.
    const Oid schema = schema_of_internal_name();
    return is_in_extension(NamespaceRelationId, schema) ? schema : InvalidOid;
}

bool has_internal_function(const char* name) {
    const Oid schema = internal_schema();
    CatCList* named = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
    bool found = false;
    for (int i = 0; i < named->n_members && !found; ++i)
        found = fields<FormData_pg_proc>(&named->members[i]->tuple).pronamespace == schema;
    ReleaseSysCacheList(named);
    return found;
}

Oid extension_owner(const char* name) {
    const auto row = read_row<Form_pg_extension>(ExtensionRelationId, ExtensionNameIndexId,
                                                 Anum_pg_extension_extname, name);
    if (row == nullptr) elog(ERROR, "extension \"%s\" is not installed", name);
    return row->extowner;
}

bool is_in_extension(Oid catalog, Oid object) {
    const Oid owner = getExtensionOfObject(catalog, object);
    return owner != InvalidOid && owner == get_extension_oid("snowflake", true);
}

void ask_for_update() {
    report({ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            R"(extension "snowflake" must be updated for this)",
            "This database has the routines of an earlier release than the installed library.",
            "As a superuser, run ALTER EXTENSION snowflake UPDATE in this database."});
}

}  // namespace snowflake
