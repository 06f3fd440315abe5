#include <new>
#include <utility>

#include "core/generator/node.h"

#include "pg/import/stored_elsewhere.h"

#include "pg/base/citus.h"
#include "pg/base/on_reset.h"
#include "pg/base/own_query.h"
#include "pg/base/setting.h"

namespace snowflake {
namespace {

constexpr int64_t kGrowth = 7;
constexpr int64_t kLeastGrowthTicks = 60'000;

bool is_hypertable(Oid table) {
    if (!OidIsValid(get_extension_oid("timescaledb", true))) return false;
    begin_own_query("snowflake", "SELECT _snowflake.stored_by($1)",
                    {{REGCLASSOID, ObjectIdGetDatum(table)}});
    bool is_null = false;
    own_value(0, 1, &is_null);
    SPI_finish();
    return !is_null;
}

// Then only Citus's own connections can read its shards.
bool has_changed_definition(Oid table) {
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
    return !serves_other_node() &&
           (holds_lock(tag, AccessExclusiveLock) || holds_lock(tag, ExclusiveLock));
}

// Whether this transaction writes the table, and as a role that can read it back.
bool is_written(Oid table) {
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
    return holds_lock(tag, RowExclusiveLock) &&
           pg_class_aclcheck(table, GetUserId(), ACL_SELECT) == ACLCHECK_OK &&
           check_enable_rls(table, InvalidOid, true) != RLS_ENABLED;
}

// Imports share their readings of Citus's tables, since Citus runs one as a statement for each
// shard. Any other write may bring IDs from elsewhere, which only Citus's connections can see until
// the commit.
struct Readings {
    List* tables = NIL;
    bool is_watched = false;
    bool statement_imports = false;
    bool has_other_writes = false;
} readings;

ExecutorEnd_hook_type next_end_hook = nullptr;
ProcessUtility_hook_type next_utility_hook = nullptr;

Readings& transactions_readings() {
    if (!readings.is_watched) on_reset(TopTransactionContext, [](void*) { readings = {}; });
    readings.is_watched = true;
    return readings;
}

void after_write() {
    if (serves_other_node() || std::exchange(transactions_readings().statement_imports, false))
        return;
    readings.tables = NIL;
    readings.has_other_writes = true;
}

void on_executor_end(QueryDesc* run) {
    if (run->operation != CMD_SELECT || run->plannedstmt->hasModifyingCTE) after_write();
    (next_end_hook != nullptr ? next_end_hook : standard_ExecutorEnd)(run);
}

void on_utility(PlannedStmt* statement, const char* text, bool read_only_tree,
                ProcessUtilityContext context, ParamListInfo params, QueryEnvironment* environment,
                DestReceiver* destination, QueryCompletion* completion) {
    const auto* copy = NODE_AS(CopyStmt, statement->utilityStmt);
    const bool writes = copy != nullptr && copy->is_from;
    (next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility)(
        statement, text, read_only_tree, context, params, environment, destination, completion);
    if (writes) after_write();
}

}  // namespace

void stored_elsewhere_init() {
    if (find_setting("citus.version") == nullptr) return;
    next_end_hook = std::exchange(ExecutorEnd_hook, on_executor_end);
    next_utility_hook = std::exchange(ProcessUtility_hook, on_utility);
}

StoredElsewhere* StoredElsewhere::of(const ImportTarget& target) {
    const auto make = [&](Route route) {
        return new (palloc(sizeof(StoredElsewhere))) StoredElsewhere(target, route);
    };
    if (!is_citus_table(target.table))
        return is_hypertable(target.table) ? make(Route::kHypertable) : nullptr;
    transactions_readings().statement_imports = true;
    for (auto* known : Each<StoredElsewhere>{readings.tables}) {
        if (known->target_.table == target.table && known->target_.column == target.column &&
            known->target_.slots.series() == target.slots.series())
            return known;
    }
    MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
    const bool is_changed = has_changed_definition(target.table) ||
                            (readings.has_other_writes && is_written(target.table));
    StoredElsewhere* fresh = make(is_changed ? Route::kThroughCitus : Route::kShards);
    readings.tables = lappend(readings.tables, fresh);
    MemoryContextSwitchTo(caller);
    return fresh;
}

// Citus's connections are free only until the first row is sent, so that route reads all at once.
bool StoredElsewhere::contains(int64_t id) {
    const int64_t tick = target_.slots.layout.first_id_of(1);
    const auto times = [](int64_t a, int64_t b) { return std::min(a, INT64_MAX / b) * b; };
    if (highest_ < 0) {
        const bool is_all = route_ == Route::kThroughCitus;
        read(is_all ? 0 : id - id % tick, is_all ? INT64_MAX : id | (tick - 1));
    } else if (id < lowest_ || id > highest_) {
        const int64_t more =
            std::max(times(highest_ - lowest_, kGrowth), times(tick, kLeastGrowthTicks));
        if (id < lowest_) {
            read(std::clamp<int64_t>(lowest_ - more, 0, id), lowest_ - 1);
        } else {
            read(highest_ + 1, std::max(id, highest_ + std::min(more, INT64_MAX - highest_)));
        }
    }
    return ids_.contains(id);
}

void StoredElsewhere::read(int64_t lowest, int64_t highest) {
    const char* column = get_attname(target_.table, target_.column, false);
    begin_own_query(route_ == Route::kShards       ? "citus"
                    : route_ == Route::kHypertable ? "snowflake"
                                                   : nullptr,
                    route_ == Route::kShards
                        ? "SELECT _snowflake.ids_in_shards($1, $2, $3, $4, $5, $6)"
                        : "SELECT _snowflake.stored_ids($1, $2, $3, $4, $5, $6)",
                    {{REGCLASSOID, ObjectIdGetDatum(target_.table)},
                     {TEXTOID, CStringGetTextDatum(column)},
                     {INT8OID, Int64GetDatum(lowest)},
                     {INT8OID, Int64GetDatum(highest)},
                     {INT8OID, Int64GetDatum(node_mask(target_.slots.layout))},
                     {INT8OID, Int64GetDatum(target_.slots.node_bits)}});
    for (uint64 row = 0; row < SPI_processed; ++row) {
        bool is_null = false;
        ArrayType* ids = DatumGetArrayTypeP(own_value(row, 1, &is_null));
        const auto* first = reinterpret_cast<const int64_t*>(ARR_DATA_PTR(ids));
        std::for_each_n(first, ArrayGetNItems(ARR_NDIM(ids), ARR_DIMS(ids)),
                        [this](int64_t id) { ids_.add(memory_, id); });
    }
    SPI_finish();
    ids_.sort();
    lowest_ = highest_ < 0 ? lowest : std::min(lowest_, lowest);
    highest_ = std::max(highest_, highest);
}

}  // namespace snowflake
