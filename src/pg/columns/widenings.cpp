// A table's owner can write anything into its record, and every role's queries are planned with
// what is read here. So a field that is not as expected counts as absent, and raises no error.
#include <charconv>
#include <optional>
#include <string_view>

#include "core/layout/layout_text.h"

#include "pg/columns/widenings.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// A part of a record, which may be absent.
struct Json {
    JsonbValue* value;

    JsonbContainer* container() const {
        return value != nullptr && value->type == jbvBinary ? value->val.binary.data : nullptr;
    }

    Json operator[](const char* field) const {
        if (container() == nullptr || !JsonContainerIsObject(container())) return {};
        const int length = static_cast<int>(strlen(field));
        return {getKeyJsonValueFromContainer(container(), field, length, nullptr)};
    }

    uint32 length() const {
        if (container() == nullptr || !JsonContainerIsArray(container())) return 0;
        return JsonContainerSize(container());
    }

    Json at(uint32 index) const { return {getIthJsonbValueFromContainer(container(), index)}; }

    bool is_true() const {
        return value != nullptr && value->type == jbvBool && value->val.boolean;
    }

    const char* text() const {
        if (value != nullptr && value->type == jbvNumeric)
            return numeric_normalize(value->val.numeric);
        if (value == nullptr || value->type != jbvString) return "";
        return pnstrdup(value->val.string.val, value->val.string.len);
    }

    bool is(std::string_view word) const { return word == text(); }

    std::optional<int64_t> integer() const {
        const std::string_view digits = text();
        int64_t number = 0;
        const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), number);
        return read.ec == std::errc{} ? std::optional{number} : std::nullopt;
    }
};

struct Widening {
    Oid table;
    Json record;
    Layout layout;
    std::optional<int64_t> first_id;  // none until activation
    TimestampTz started_at;
    TimestampTz updated_at;
};

// How far the key's sequences had got. One that was set to a generated ID says nothing.
std::optional<int64_t> sequence_position(const Widening& key, int64_t present_id) {
    const Json sequences = key.record["old_default"]["sequences"];
    std::optional<int64_t> highest;
    for (uint32 i = 0; i < sequences.length(); ++i) {
        std::optional<int64_t> position = sequences.at(i)["last_value"].integer();
        if (const auto next = sequences.at(i)["restart"].integer(); next > 0) position = *next - 1;
        if (position < present_id) highest = std::max(highest, position);
    }
    return highest;
}

// Whether the key was a serial or a smallserial, as its sequence's type shows.
bool was_serial(const Widening& key) {
    const Json sequences = key.record["old_default"]["sequences"];
    return sequences.length() == 1 &&
           (sequences.at(0)["type"].is("integer") || sequences.at(0)["type"].is("smallint"));
}

// Old keys may lie above what a record knows: they go on being made until activation, and releases
// before 0.3.0 did not note the highest. This much more counts as old then. It is a small share of
// the IDs up to the present, so that history keeps its times: with the default layout, that from
// December 2010 on. Another layout's epoch may be just before the first row, so its share is less.
int64_t margin(const Layout& layout, int64_t unclaimed) {
    return std::max<int64_t>(unclaimed, 0) / (layout == kDefaultLayout ? 256 : 65536);
}

// To name a layout for a key that no sequence fed is to say that its values are IDs of that layout,
// as pgEdge's are. That is believed unless they are all near the layout's epoch.
bool held_ids(const Widening& key, std::optional<int64_t> highest, int64_t present_id) {
    return key.first_id && key.layout != kDefaultLayout && highest > present_id / 256 &&
           key.record["old_default"]["sequences"].length() == 0;
}

int64_t last_old_key(const Widening& key) {
    const Layout& layout = key.layout;
    const int64_t present_id = layout.min_id(floor_unix_ms(key.started_at));
    const std::optional<int64_t> position = sequence_position(key, present_id);
    std::optional<int64_t> highest = key.record["highest_old_key"].integer();
    if (held_ids(key, highest, present_id)) highest.reset();
    if (!highest && was_serial(key)) highest = INT32_MAX;

    // Small numbers may yet be written by hand, or come from a sequence that another column shares.
    int64_t last = std::min<int64_t>(INT32_MAX, layout.max_id(layout.epoch_ms + 999));
    last = std::max({last, position.value_or(0), highest.value_or(0)});
    if (!key.first_id || !highest) last += margin(layout, present_id - last);
    return key.first_id ? std::min(last, std::max<int64_t>(*key.first_id, 0) - 1) : last;
}

// The first ID was taken under the key's lock, and the record was written after that.
TimestampTz activation(const Widening& key) {
    if (!key.first_id || !key.layout.holds(*key.first_id)) return DT_NOEND;
    const TimestampTz tick = to_timestamp(key.layout.time_ms(*key.first_id));
    return std::min(tick + key.layout.tick_ms * int64_t{1000}, key.updated_at);
}

std::optional<Widening> read_widening(Relation store, HeapTuple row) {
    const auto field = [&](const char* name) -> std::optional<Datum> {
        bool is_null = false;
        TupleDesc columns = RelationGetDescr(store);
        const Datum value = heap_getattr(row, SPI_fnumber(columns, name), columns, &is_null);
        return is_null ? std::nullopt : std::optional{value};
    };
    Widening key{};
    key.record.value = static_cast<JsonbValue*>(palloc(sizeof(JsonbValue)));
    JsonbToJsonbValue(DatumGetJsonbP(*field("record")), key.record.value);
    const Json options = key.record["options"];
    if (!options["change"].is("widen") || options["generates"].is_true() ||
        options["was_renumbered"].is_true() || parse_layout(options["layout"].text(), key.layout))
        return std::nullopt;
    key.table = DatumGetObjectId(*field("tbl"));
    if (const auto first_id = field("first_id")) key.first_id = DatumGetInt64(*first_id);
    key.updated_at = DatumGetTimestampTz(field("updated_at").value_or(DT_NOEND));
    key.started_at = DatumGetTimestampTz(field("started_at").value_or(key.updated_at));
    return key;
}

List* columns_of(const Widening& key) {
    const TimestampTz older_than = activation(key);
    const OldKeys keys{last_old_key(key), older_than,
                       key.layout.min_id(floor_unix_ms(older_than)) - 1};
    List* found = NIL;
    const auto add = [&](Oid table, Json number, Json name) {
        const RecordedColumn column{table, number.integer().value_or(0), name.text(), keys};
        found = lappend(found, shallow_copy(&column));
    };
    add(key.table, key.record["key_attnum"], key.record["key"]);
    const Json columns = key.record["columns"];
    for (uint32 i = 0; i < columns.length(); ++i) {
        const Json column = columns.at(i);
        const auto table = static_cast<Oid>(column["rel"].integer().value_or(InvalidOid));
        if (column["role"].is("also") || column["role"].is("widened"))
            add(table, column["attnum"], column["column"]);
    }
    return found;
}

}  // namespace

List* recorded_columns(Relation store) {
    List* columns = NIL;
    // Given no snapshot, this takes a fresh one, as for a catalog that has no cache.
    SysScanDesc scan = systable_beginscan(store, InvalidOid, false, nullptr, 0, nullptr);
    while (HeapTuple row = systable_getnext(scan)) {
        CHECK_FOR_INTERRUPTS();
        if (const auto key = read_widening(store, row))
            columns = list_concat(columns, columns_of(*key));
    }
    systable_endscan(scan);
    return columns;
}

}  // namespace snowflake
