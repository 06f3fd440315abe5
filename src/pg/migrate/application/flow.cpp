// The entry points of flow.h, and their result.
#include "pg/migrate/application/flow.h"

#include "pg/migrate/arrays.h"

namespace snowflake::flow {
namespace {

struct ColumnKey {
    Oid rel;
    int32 attnum;
};

Datum number_array(const Bitmapset* numbers) {
    ArrayBuildState* array = initArrayResult(INT4OID, CurrentMemoryContext, false);
    for (int n = bms_next_member(numbers, -1); n >= 0; n = bms_next_member(numbers, n))
        accumArrayResult(array, Int32GetDatum(n), false, INT4OID, CurrentMemoryContext);
    return makeArrayResult(array, CurrentMemoryContext);
}

HTAB* read_family(FunctionCallInfo fcinfo) {
    const Elements rels = array_argument(fcinfo, 0);
    const Elements attnums = array_argument(fcinfo, 1, rels.count);
    const Elements types = array_argument(fcinfo, 2, rels.count);
    const Elements keys = array_argument(fcinfo, 3, rels.count);
    HTAB* family = make_table(CurrentMemoryContext, sizeof(ColumnKey), sizeof(FamilyColumn));
    for (int i = 0; i < rels.count; i++) {
        const ColumnKey key{DatumGetObjectId(rels.values[i]), DatumGetInt16(attnums.values[i])};
        *static_cast<FamilyColumn*>(hash_search(family, &key, HASH_ENTER, nullptr)) = {
            key.rel, key.attnum, i + 1, DatumGetObjectId(types.values[i]),
            DatumGetBool(keys.values[i])};
    }
    return family;
}

ReturnSetInfo* open_result(FunctionCallInfo fcinfo) {
    auto* result = NODE_AS(ReturnSetInfo, fcinfo->resultinfo);
    if (result == nullptr || (result->allowedModes & SFRM_Materialize) == 0)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("set-valued function called in context that cannot accept a set"));
    MemoryContext caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
    get_call_result_type(fcinfo, nullptr, &result->setDesc);
    result->returnMode = SFRM_Materialize;
    result->setResult = tuplestore_begin_heap(true, false, work_mem);
    MemoryContextSwitchTo(caller);
    return result;
}

// Both entry points take the family first and the search_path last.
Run start_run(FunctionCallInfo fcinfo) {
    return {.family = read_family(fcinfo),
            .search_path = text_to_cstring(PG_GETARG_TEXT_PP(6)),
            .memory = CurrentMemoryContext,
            .result = open_result(fcinfo)};
}

}  // namespace

HTAB* make_table(MemoryContext memory, Size key_size, Size entry_size) {
    HASHCTL options{};
    options.keysize = key_size;
    options.entrysize = entry_size;
    options.hcxt = memory;
    return hash_create("snowflake key flow", 256, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

const FamilyColumn* family_column(const Run& run, Oid rel, AttrNumber attnum) {
    const ColumnKey key{rel, attnum};
    return static_cast<FamilyColumn*>(hash_search(run.family, &key, HASH_FIND, nullptr));
}

void report(const Place& place, const Use& use) {
    Datum values[16];
    bool nulls[16];
    int count = 0;
    const auto add = [&](Datum value, bool present = true) {
        values[count] = value;
        nulls[count++] = !present;
    };
    const auto add_text = [&](const char* value) {
        add(value != nullptr ? CStringGetTextDatum(value) : 0, value != nullptr);
    };
    add_text(use.kind);
    add(ObjectIdGetDatum(place.catalog));
    add(ObjectIdGetDatum(place.object));
    add(ObjectIdGetDatum(place.trigger), OidIsValid(place.trigger));
    add_text(place.client_text != nullptr ? place.client_text : place.statement);
    add(Int32GetDatum(place.line), place.line > 0);
    add(number_array(use.sources));
    add(BoolGetDatum(use.is_certain && !place.is_guarded));
    add_text(use.detail);
    add(ObjectIdGetDatum(use.target), OidIsValid(use.target));
    add(Int16GetDatum(use.attnum), use.attnum > 0);
    add(ObjectIdGetDatum(use.destination), OidIsValid(use.destination));
    add_text(use.variable);
    add_text(OidIsValid(use.type) ? format_type_with_typemod(use.type, use.typmod) : nullptr);
    add(Int64GetDatum(place.query_id), place.client_text != nullptr);
    add(0, false);  // is_changed
    tuplestore_putvalues(place.run->result->setResult, place.run->result->setDesc, values, nulls);
}

}  // namespace snowflake::flow

SNOWFLAKE_FUNCTION(snowflake_follow_keys) {
    using namespace snowflake;
    flow::Run run = flow::start_run(fcinfo);
    const Elements catalogs = array_argument(fcinfo, 4);
    const Elements objects = array_argument(fcinfo, 5, catalogs.count);
    for (int i = 0; i < catalogs.count; i++) {
        CHECK_FOR_INTERRUPTS();
        flow::follow_object(run, DatumGetObjectId(catalogs.values[i]),
                            DatumGetObjectId(objects.values[i]));
    }
    return 0;
}

SNOWFLAKE_FUNCTION(snowflake_follow_statements) {
    using namespace snowflake;
    flow::Run run = flow::start_run(fcinfo);
    const Elements ids = array_argument(fcinfo, 4);
    const Elements texts = array_argument(fcinfo, 5, ids.count);
    for (int i = 0; i < ids.count; i++) {
        CHECK_FOR_INTERRUPTS();
        flow::follow_client_statement(run, DatumGetInt64(ids.values[i]),
                                      TextDatumGetCString(texts.values[i]));
    }
    return 0;
}
