#include <string_view>

#include "pg/base/citus.h"

#include "pg/base/catalog_rows.h"

namespace snowflake {
namespace {

Oid citus_relation(const char* name) {
    return get_relname_relid(name, PG_CATALOG_NAMESPACE);
}

// The first column of the first row, of all or of those that `key` finds in an index.
std::optional<Datum> first_value(const char* catalog, const char* index = nullptr,
                                 ScanKey key = nullptr) {
    Relation relation = try_table_open(citus_relation(catalog), AccessShareLock);
    if (relation == nullptr) return std::nullopt;
    const bool has_key = key != nullptr;
    SysScanDesc scan = systable_beginscan(relation, has_key ? citus_relation(index) : InvalidOid,
                                          has_key, nullptr, has_key ? 1 : 0, key);
    std::optional<Datum> value;
    bool is_null = false;
    if (HeapTuple row = systable_getnext(scan))
        value = heap_getattr(row, 1, RelationGetDescr(relation), &is_null);
    systable_endscan(scan);
    table_close(relation, AccessShareLock);
    return value;
}

bool is_result_call(const RangeTblEntry* entry) {
    for (const auto* function : Each<RangeTblFunction>{entry->functions}) {
        const auto* call = NODE_AS(FuncExpr, function->funcexpr);
        if (call == nullptr || get_func_namespace(call->funcid) != PG_CATALOG_NAMESPACE) continue;
        const char* name = get_func_name(call->funcid);
        if (strcmp(name, "read_intermediate_result") == 0 ||
            strcmp(name, "read_intermediate_results") == 0 ||
            strcmp(name, "citus_extradata_container") == 0)
            return true;
    }
    return false;
}

}  // namespace

bool has_citus() {
    return OidIsValid(citus_relation("pg_dist_local_group"));
}

std::optional<CitusNode> citus_node() {
    const std::optional<Datum> group =
        has_citus() ? first_value("pg_dist_local_group") : std::nullopt;
    if (!group) return std::nullopt;
    return CitusNode{DatumGetInt32(*group), first_value("pg_dist_node").has_value()};
}

bool serves_other_node() {
    const std::string_view name = application_name != nullptr ? application_name : "";
    return name.starts_with("citus_internal gpid=") || name.starts_with("citus_rebalancer gpid=");
}

bool is_citus_table(Oid table) {
    if (table < FirstNormalObjectId || !has_citus()) return false;
    ScanKeyData key;
    ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
    return first_value("pg_dist_partition", "pg_dist_partition_logical_relid_index", &key)
        .has_value();
}

bool uses_citus_table(Query* query) {
    return has_citus() && any_entry(query, [](const RangeTblEntry* entry) {
               return is_citus_table(entry->relid);
           });
}

// A shard's name ends in its number.
Oid table_of_shard(Oid table) {
    const char* name = has_citus() ? get_rel_name(table) : nullptr;
    const char* suffix = name != nullptr ? strrchr(name, '_') : nullptr;
    if (suffix == nullptr) return table;
    ScanKeyData key;
    ScanKeyInit(&key, 2, BTEqualStrategyNumber, F_INT8EQ,
                Int64GetDatum(strtoll(suffix + 1, nullptr, 10)));
    const std::optional<Datum> whole =
        first_value("pg_dist_shard", "pg_dist_shard_shardid_index", &key);
    return whole && get_rel_namespace(*whole) == get_rel_namespace(table) ? DatumGetObjectId(*whole)
                                                                          : table;
}

bool reads_citus_results(Query* query) {
    return has_citus() && any_entry(query, is_result_call);
}

}  // namespace snowflake
