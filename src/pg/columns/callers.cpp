#include "pg/columns/callers.h"

#include "pg/base/catalog_rows.h"

namespace snowflake {
namespace {

// The rows that refer to `object` or, with `above`, the first that refers to a later one.
List* read_links(Oid catalog, Oid object, bool above) {
    ScanKeyData keys[2];
    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(catalog));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid,
                above ? BTGreaterStrategyNumber : BTEqualStrategyNumber, above ? F_OIDGT : F_OIDEQ,
                ObjectIdGetDatum(object));
    Relation links = table_open(DependRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(links, DependReferenceIndexId, true, nullptr, 2, keys);
    List* rows = NIL;
    while (HeapTuple row = systable_getnext(scan)) {
        rows = lappend(rows, heap_copytuple(row));
        if (above) break;
    }
    systable_endscan(scan);
    table_close(links, AccessShareLock);
    return rows;
}

}  // namespace

List* dependants_of(Oid catalog, Oid object) {
    return read_links(catalog, object, false);
}

List* callers_of(bool (*wanted)(Oid function)) {
    List* rows = NIL;
    Oid function = FirstNormalObjectId - 1;
    while (List* next = read_links(ProcedureRelationId, function, true)) {
        function = fields<FormData_pg_depend>(static_cast<HeapTuple>(linitial(next))).refobjid;
        if (wanted(function))
            rows = list_concat(rows, dependants_of(ProcedureRelationId, function));
    }
    return rows;
}

bool is_sql_function(Oid function) {
    return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) ==
           SQLlanguageId;
}

}  // namespace snowflake
