#include <initializer_list>

#include "pg/base/catalog.h"
#include "pg/base/extension.h"

namespace snowflake {
namespace {

Catalog known;
uint64 changes = 1;  // to pg_proc
uint64 changes_read = 0;
bool watching = false;

void count_change(Datum, int, uint32) {
    ++changes;
}

// Goes straight to the cache: the caller may have no USAGE on the extension's schema.
Oid find_function(Oid schema, const char* name, std::initializer_list<Oid> argument_types) {
    const oidvector* types =
        buildoidvector(argument_types.begin(), static_cast<int>(argument_types.size()));
    return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
                           PointerGetDatum(types), ObjectIdGetDatum(schema));
}

Catalog read_catalog() {
    const Oid schema = extension_schema();
    Catalog found{schema};
    if (!OidIsValid(schema)) return found;
    const Oid layout =
        GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("snowflake_layout"),
                        ObjectIdGetDatum(schema));
    found.layout_type = layout;
    found.nextval[0] = find_function(schema, "snowflake_nextval", {});
    found.nextval[1] = find_function(schema, "snowflake_nextval", {layout});
    found.nextval[2] = find_function(schema, "snowflake_nextval", {layout, INT4OID});
    // Until the update from 0.1.0, the planner knows no other call, and so leaves them all alone.
    const Oid internal = internal_schema();
    if (!OidIsValid(internal)) return found;
    found.timestamp[0] = find_function(schema, "snowflake_timestamp", {INT8OID});
    found.timestamp[1] = find_function(schema, "snowflake_timestamp", {INT8OID, layout});
    found.min_id[0] = find_function(schema, "snowflake_min_id", {TIMESTAMPTZOID});
    found.min_id[1] = find_function(schema, "snowflake_min_id", {TIMESTAMPTZOID, layout});
    found.max_id[0] = find_function(schema, "snowflake_max_id", {TIMESTAMPTZOID});
    found.max_id[1] = find_function(schema, "snowflake_max_id", {TIMESTAMPTZOID, layout});
    found.worker = find_function(schema, "snowflake_worker", {INT8OID});
    found.sequence = find_function(schema, "snowflake_sequence", {INT8OID});
    found.parts = find_function(schema, "snowflake_parts", {INT8OID});
    found.json = find_function(schema, "snowflake_json", {INT8OID});
    found.compose = find_function(schema, "snowflake_compose",
                                  {TIMESTAMPTZOID, INT4OID, INT4OID, layout, INT4OID});
    found.nextvals = find_function(schema, "snowflake_nextvals", {INT8OID, layout});
    for (int i = 0; i < kTimeTypeCount; ++i) {
        const auto arguments = {kTimeTypes[i], Oid{BOOLOID}, layout};
        found.lower_bound[i] = find_function(internal, "lower_bound", arguments);
        found.upper_bound[i] = find_function(internal, "upper_bound", arguments);
    }
    found.first_id = find_function(internal, "first_id", {layout, TEXTOID, ANYOID});
    found.last_id = find_function(internal, "last_id", {layout, TEXTOID, ANYOID});
    found.is_exact = find_function(internal, "is_exact", {layout, TEXTOID, ANYOID});
    found.recheck = find_function(internal, "recheck", {BOOLOID});
    found.member_filter = find_function(internal, "member_filter", {BOOLOID, INTERNALOID});
    found.layout_parts = find_function(schema, "snowflake_parts", {INT8OID, layout});
    found.layout_json = find_function(schema, "snowflake_json", {INT8OID, layout});
    found.key_time = find_function(internal, "key_time", {INT8OID, layout, INT8OID});
    found.key_json = find_function(internal, "key_json", {INT8OID, layout, INT8OID});
    found.key_or_null = find_function(internal, "key_or_null", {INT8OID, INT8OID});
    found.either = find_function(internal, "either", {BOOLOID, ANYELEMENTOID, ANYELEMENTOID});
    found.key_bound = find_function(internal, "key_bound", {INT8OID});
    found.bound_time = find_function(internal, "bound_time", {INT8OID});
    found.is_settled = find_function(internal, "is_settled", {TIMESTAMPTZOID, TIMESTAMPTZOID});
    found.is_filter_settled =
        find_function(internal, "is_filter_settled", {TIMESTAMPTZOID, TEXTOID, ANYOID});
    found.time_family = lookup_type_cache(TIMESTAMPTZOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
    return found;
}

}  // namespace

void load_catalog() {
    if (!watching) {
        CacheRegisterSyscacheCallback(PROCOID, count_change, 0);
        watching = true;
    }
    if (changes_read == changes) return;
    const uint64 changes_before = changes;
    known = read_catalog();
    changes_read = changes_before;
}

bool catalog_was_loaded() {
    return watching;
}

const Catalog& catalog() {
    return known;
}

bool is_bound_function(Oid function) {
    for (int i = 0; i < kTimeTypeCount; ++i) {
        if (function == known.lower_bound[i] || function == known.upper_bound[i]) return true;
    }
    for (int i = 0; i < 2; ++i) {
        if (function == known.min_id[i] || function == known.max_id[i]) return true;
    }
    return function == known.first_id || function == known.last_id ||
           function == known.is_settled || function == known.is_filter_settled;
}

}  // namespace snowflake
