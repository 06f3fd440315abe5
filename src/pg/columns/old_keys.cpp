// Finds a column's old keys through its family, and keeps the records and the answers.
//
// A trigger announces each change of a record that matters as a change in the definition of a view,
// the beacon. That reaches every backend at commit, a standby's too. It then drops both, and also
// its cached plans, since a plan need not use any table that the change has altered. A new foreign
// key in the middle of a family drops them for the same reason.
#include <optional>

#include "pg/base/catalog_rows.h"
#include "pg/base/citus.h"
#include "pg/base/extension.h"
#include "pg/base/own_query.h"
#include "pg/base/relation_changes.h"
#include "pg/base/row.h"
#include "pg/columns/old_keys.h"
#include "pg/columns/related.h"
#include "pg/columns/widenings.h"

namespace snowflake {
namespace {

// Were it the store itself, a migration would plan its statements anew for each record it writes.
constexpr char kBeacon[] = "first_ids";

struct RecordedTable {
    Oid table;
    List* columns;  // of RecordedColumn
};

struct Answer {
    Column column;
    std::optional<OldKeys> keys;
};

// A hash table, with the memory of all that its entries point to.
struct Cache {
    MemoryContext memory;
    HTAB* entries;
    bool is_valid;

    void clear() {
        is_valid = false;
        if (memory == nullptr) {
            memory = AllocSetContextCreate(CacheMemoryContext, "snowflake old keys",
                                           ALLOCSET_SMALL_SIZES);
        }
        MemoryContextReset(memory);
    }

    HTAB* new_table(Size key_size, Size entry_size) const {
        HASHCTL sizes{};
        sizes.keysize = key_size;
        sizes.entrysize = entry_size;
        sizes.hcxt = memory;
        return hash_create("snowflake old keys", 16, &sizes, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    }
};

Cache records;                // RecordedTables
Cache answers;                // Answers
HTAB* tables_read = nullptr;  // the OIDs that answers have rested on; in the records' memory
Oid beacon = InvalidOid;      // none in an older catalog, where any change may be a record's
bool plans_rest_on_answers = false;
bool constraint_changed = false;
uint64 record_changes = 0;

void drop_plans() {
    if (plans_rest_on_answers) ResetPlanCache();
    plans_rest_on_answers = constraint_changed = false;
}

void notice_change(Datum, Oid table) {
    const bool is_announced = table == InvalidOid || table == beacon;
    if (is_announced || !OidIsValid(beacon)) {
        ++record_changes;
        records.is_valid = answers.is_valid = false;
        if (is_announced) drop_plans();
    } else if (records.is_valid && hash_search(tables_read, &table, HASH_FIND, nullptr)) {
        answers.is_valid = false;
        // A foreign key is announced just before its table. A mere ANALYZE leaves the plans.
        if (constraint_changed) drop_plans();
    }
}

void watch_changes() {
    on_relation_changes(notice_change);
    CacheRegisterSyscacheCallback(
        CONSTROID, [](Datum, int, uint32) { constraint_changed = true; }, 0);
}

void keep_recorded(RecordedColumn column) {
    bool found = false;
    auto* entry = static_cast<RecordedTable*>(
        hash_search(records.entries, &column.table, HASH_ENTER, &found));
    MemoryContext caller = MemoryContextSwitchTo(records.memory);
    column.name = pstrdup(column.name);
    entry->columns = lappend(found ? entry->columns : NIL, shallow_copy(&column));
    MemoryContextSwitchTo(caller);
}

void load_records() {
    if (records.memory == nullptr) watch_changes();
    records.clear();
    records.entries = records.new_table(sizeof(Oid), sizeof(RecordedTable));
    tables_read = records.new_table(sizeof(Oid), sizeof(Oid));
    const uint64 changes_before = record_changes;
    const Oid schema = internal_schema();
    beacon = get_relname_relid(kBeacon, schema);
    const Oid store = get_relname_relid("state_store", schema);
    Relation relation = OidIsValid(store) ? try_table_open(store, AccessShareLock) : nullptr;
    if (relation != nullptr) {
        for (const auto* column : Each<RecordedColumn>{recorded_columns(relation)})
            keep_recorded(*column);
        table_close(relation, AccessShareLock);
    }
    records.is_valid = record_changes == changes_before;
}

// As _snowflake.present_name() has it.
AttrNumber present_number(const RecordedColumn& column) {
    const auto number = static_cast<AttrNumber>(column.number);
    const bool is_there = number > 0 && SearchSysCacheCopyAttNum(column.table, number) != nullptr;
    return is_there ? number : get_attnum(column.table, column.name);
}

void add_recorded(Column column, std::optional<OldKeys>& keys) {
    const auto* entry = static_cast<RecordedTable*>(
        hash_search(records.entries, &column.table, HASH_FIND, nullptr));
    for (const auto* recorded : Each<RecordedColumn>{entry != nullptr ? entry->columns : NIL}) {
        if (present_number(*recorded) == column.number) add_to(keys, recorded->keys);
    }
}

// A column on the way through a family. One that was reached from a child stands only for that
// child's rows, so its other children do not count.
struct Visit {
    Column column;
    int with_children;  // an int, so that this hash key has no padding
};

// Breadth first, since foreign keys can form cycles.
std::optional<OldKeys> search_family(Column start) {
    HASHCTL sizes{};
    sizes.keysize = sizes.entrysize = sizeof(Visit);
    sizes.hcxt = CurrentMemoryContext;
    HTAB* seen = hash_create("snowflake family", 16, &sizes, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    List* queue = NIL;
    const auto reach = [&](Column column, bool with_children) {
        const Visit visit{column, with_children};
        bool found = false;
        void* entry = hash_search(seen, &visit, HASH_ENTER, &found);
        if (!found) queue = lappend(queue, entry);
    };
    std::optional<OldKeys> keys;
    reach(start, true);
    for (int i = 0; i < list_length(queue); ++i) {
        CHECK_FOR_INTERRUPTS();
        const auto [column, with_children] = *static_cast<Visit*>(list_nth(queue, i));
        hash_search(tables_read, &column.table, HASH_ENTER, nullptr);
        const char* name = get_attname(column.table, static_cast<AttrNumber>(column.number), true);
        if (name == nullptr) continue;
        add_recorded(column, keys);
        for (const auto* key : Each<Column>{referenced_columns(column)}) reach(*key, true);
        for (const auto* parent : Each<Column>{parent_columns(column, name)}) reach(*parent, false);
        if (!with_children) continue;
        List* children = find_inheritance_children(column.table, NoLock);
        for (int c = 0; c < list_length(children); ++c) {
            const Oid child = list_nth_oid(children, c);
            reach({child, get_attnum(child, name)}, true);
        }
    }
    return keys;
}

bool has_records_elsewhere(Oid table) {
    const std::optional<CitusNode> node = citus_node();
    return node && node->group != 0 && is_citus_table(table) &&
           has_internal_function("coordinators_old_keys");
}

// An Answer for each column of the table. Work on shards has been checked by the node that sent it,
// and so can go on where the coordinator is not in the metadata.
List* ask_coordinator(Oid table) {
    List* found = NIL;
    for (AttrNumber number = 1; get_attname(table, number, true) != nullptr; ++number) {
        const Answer none{{table, number}};
        found = lappend(found, shallow_copy(&none));
    }
    begin_own_query(
        "citus", "SELECT * FROM _snowflake.coordinators_old_keys($1, $2)",
        {{REGCLASSOID, ObjectIdGetDatum(table)}, {BOOLOID, BoolGetDatum(!serves_other_node())}});
    for (uint64 row = 0; row < SPI_processed; ++row) {
        bool is_null = false;
        const auto value = [&](int column) { return own_value(row, column, &is_null); };
        for (auto* answer : Each<Answer>{found}) {
            if (answer->column.number != DatumGetInt16(value(1))) continue;
            answer->keys = OldKeys{DatumGetInt64(value(2)), DatumGetTimestampTz(value(3)),
                                   DatumGetInt64(value(4))};
        }
    }
    SPI_finish();
    return found;
}

std::optional<OldKeys> fresh_answer(Column column) {
    if (!records.is_valid) load_records();
    const uint64 changes_before = record_changes;
    List* told = has_records_elsewhere(column.table) ? ask_coordinator(column.table) : NIL;
    if (!records.is_valid) load_records();
    if (!answers.is_valid) {
        answers.clear();
        answers.entries = answers.new_table(sizeof(Column), sizeof(Answer));
        answers.is_valid = records.is_valid;
    }
    if (column.number <= list_length(told)) {
        hash_search(tables_read, &column.table, HASH_ENTER, nullptr);
        for (const auto* answer : Each<Answer>{record_changes == changes_before ? told : NIL})
            *static_cast<Answer*>(hash_search(answers.entries, answer, HASH_ENTER, nullptr)) =
                *answer;
        return static_cast<Answer*>(list_nth(told, column.number - 1))->keys;
    }
    const bool has_records = hash_get_num_entries(records.entries) > 0;
    const Answer answer{column, has_records ? search_family(column) : std::nullopt};
    *static_cast<Answer*>(hash_search(answers.entries, &column, HASH_ENTER, nullptr)) = answer;
    return answer.keys;
}

// What is read on the way to an answer can be large, so it is freed at once.
std::optional<OldKeys> answer_for(Column column) {
    if (answers.is_valid) {
        if (void* kept = hash_search(answers.entries, &column, HASH_FIND, nullptr))
            return static_cast<Answer*>(kept)->keys;
    }
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake family", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(scratch);
    const std::optional<OldKeys> keys = fresh_answer(column);
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(scratch);
    return keys;
}

}  // namespace

const OldKeys* old_keys_of(Oid table, AttrNumber column) {
    if (column < 1) return nullptr;
    plans_rest_on_answers = true;
    const std::optional<OldKeys> keys = answer_for({table, column});
    plans_rest_on_answers = true;  // a change that came in meanwhile has cleared it
    return keys ? shallow_copy(&*keys) : nullptr;
}

SNOWFLAKE_FUNCTION(snowflake_old_keys) {
    const Oid table = PG_GETARG_OID(0);
    const OldKeys* keys = old_keys_of(table, get_attnum(table, NameStr(*PG_GETARG_NAME(1))));
    if (keys == nullptr) return Row().add(0, false).add(0, false).add(0, false).finish(fcinfo);
    Row row;
    row.add_bigint(keys->last).add(TimestampTzGetDatum(keys->older_than));
    return row.add_bigint(keys->settling_bound).finish(fcinfo);
}

SNOWFLAKE_FUNCTION(snowflake_forget_old_keys) {
    CacheInvalidateRelcacheByRelid(get_relname_relid(kBeacon, internal_schema()));
    PG_RETURN_VOID();
}

SNOWFLAKE_FUNCTION(snowflake_announce_record) {
    if (!CALLED_AS_TRIGGER(fcinfo)) {
        ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
                errmsg("announce_record() must be called as a trigger"));
    }
    Relation store = reinterpret_cast<TriggerData*>(fcinfo->context)->tg_relation;
    const Oid view = get_relname_relid(kBeacon, RelationGetNamespace(store));
    if (OidIsValid(view)) CacheInvalidateRelcacheByRelid(view);
    return PointerGetDatum(nullptr);
}

}  // namespace snowflake
