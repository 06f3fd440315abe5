#include "pg/columns/callers.h"

#include "pg/base/catalog_rows.h"

namespace snowflake {
namespace {

// The identifier at the end of a text, as the parser would read it.
const char* last_name(std::string_view text) {
    text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
    const bool is_quoted = !text.empty() && text.back() == '"';
    if (is_quoted) text.remove_suffix(1);
    const size_t before = text.find_last_of(is_quoted ? "\"" : " \t\r\n()[],.:'\"+-*/<>=~!@#%^&|?");
    text.remove_prefix(before + 1);
    const int length = static_cast<int>(text.size());
    return is_quoted ? pnstrdup(text.data(), length)
                     : downcase_identifier(text.data(), length, false, false);
}

}  // namespace

List* dependants_of(Oid catalog, Oid first, Oid last) {
    ScanKeyData keys[3];
    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(catalog));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTGreaterEqualStrategyNumber, F_OIDGE,
                ObjectIdGetDatum(first));
    ScanKeyInit(&keys[2], Anum_pg_depend_refobjid, BTLessEqualStrategyNumber, F_OIDLE,
                ObjectIdGetDatum(last));
    Relation links = table_open(DependRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(links, DependReferenceIndexId, true, nullptr, 3, keys);
    List* rows = NIL;
    while (HeapTuple row = systable_getnext(scan)) rows = lappend(rows, heap_copytuple(row));
    systable_endscan(scan);
    table_close(links, AccessShareLock);
    return rows;
}

List* functions_named_in(std::string_view statement) {
    List* functions = NIL;
    Relation all = table_open(ProcedureRelationId, AccessShareLock);
    for (size_t end = 0; (end = statement.find('(')) != std::string_view::npos;
         statement.remove_prefix(end + 1)) {
        const char* name = last_name(statement.substr(0, end));
        if (*name == '\0') continue;
        ScanKeyData key;
        ScanKeyInit(&key, Anum_pg_proc_proname, BTEqualStrategyNumber, F_NAMEEQ,
                    DirectFunctionCall1(namein, CStringGetDatum(name)));
        SysScanDesc scan =
            systable_beginscan(all, ProcedureNameArgsNspIndexId, true, nullptr, 1, &key);
        while (HeapTuple row = systable_getnext(scan)) {
            const Oid function = fields<FormData_pg_proc>(row).oid;
            if (function >= FirstNormalObjectId)
                functions = list_append_unique_oid(functions, function);
        }
        systable_endscan(scan);
    }
    table_close(all, AccessShareLock);
    return functions;
}

bool is_sql_function(Oid function) {
    return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) ==
           SQLlanguageId;
}

}  // namespace snowflake
