// Gives a value its new ID from a map: a table (old_id, new_id) with a unique index on old_id.
//
// ALTER TABLE ... USING can hold no join, so it calls this for each row. A call searches the index,
// until there have been enough of them to pay for reading the whole map into a cache.
#include "pg/migrate/look_up.h"

#include "pg/migrate/map_cache.h"
#include "pg/migrate/owner.h"

namespace {

using snowflake::MapCache;

constexpr uint64 kRowsReadForASearch = 32;  // the one takes about as long as the other
constexpr uint64 kFewSearches = 1000;

struct Map {
    Oid table;
    Oid index;
    Oid old_type;
    Oid new_type;
    RegProcedure equals;
    uint64 searches_left;
    MapCache* cache;
};

// A map that stays cached until the end of the procedure that is running, whatever that commits.
struct KeptMap {
    Oid table;
    MapCache* cache;
    MemoryContextCallback forget;
    KeptMap* next;
};

KeptMap* kept_maps = nullptr;

MapCache* kept_cache(Oid table) {
    for (const KeptMap* kept = kept_maps; kept != nullptr; kept = kept->next)
        if (kept->table == table) return kept->cache;
    return nullptr;
}

void forget_map(void* gone) {
    KeptMap** link = &kept_maps;
    while (*link != gone) link = &(*link)->next;
    *link = (*link)->next;
}

[[noreturn]] void refuse_map(Oid table) {
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("\"%s\" is not a map between these types", get_rel_name(table)),
            errhint("It needs two columns, and a unique index on the first."));
    pg_unreachable();
}

void find_index(Relation table, Map* map) {
    const List* indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes) && map->index == InvalidOid; i++) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        const auto* form = index->rd_index;
        if (index->rd_rel->relam == BTREE_AM_OID && form->indisunique && form->indisvalid &&
            form->indnkeyatts == 1 && form->indkey.values[0] == 1 &&
            heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, nullptr)) {
            const Oid type = index->rd_opcintype[0];
            map->index = RelationGetRelid(index);
            map->equals = get_opcode(
                get_opfamily_member(index->rd_opfamily[0], type, type, BTEqualStrategyNumber));
        }
        index_close(index, NoLock);
    }
}

Map* open_map(FunctionCallInfo fcinfo, Oid old_type, Oid new_type) {
    const Oid id = PG_GETARG_OID(0);
    auto* known = static_cast<Map*>(fcinfo->flinfo->fn_extra);
    if (known != nullptr && known->table == id) return known;

    Relation table = table_open(id, AccessShareLock);
    MapCache* kept = kept_cache(id);
    if (kept == nullptr && pg_class_aclcheck(id, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, RelationGetRelationName(table));
    TupleDesc columns = RelationGetDescr(table);
    if ((table->rd_rel->relkind != RELKIND_RELATION && kept == nullptr) ||
        table->rd_rel->relrowsecurity || RELATION_IS_OTHER_TEMP(table) || columns->natts < 2 ||
        TupleDescAttr(columns, 0)->atttypid != old_type ||
        TupleDescAttr(columns, 1)->atttypid != new_type)
        refuse_map(id);
    auto* map = static_cast<Map*>(MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(Map)));
    *map = {id,       InvalidOid, old_type,
            new_type, InvalidOid, kFewSearches + MapCache::most_rows(table) / kRowsReadForASearch};
    map->cache = kept;
    find_index(table, map);
    if (map->index == InvalidOid) refuse_map(id);
    table_close(table, NoLock);
    fcinfo->flinfo->fn_extra = map;
    return map;
}

bool search_index(const Map& map, Relation table, Datum old_id, Datum* new_id) {
    Relation index = index_open(map.index, NoLock);
    ScanKeyData key;
    ScanKeyEntryInitialize(&key, 0, 1, BTEqualStrategyNumber, InvalidOid, index->rd_indcollation[0],
                           map.equals, old_id);
    TupleTableSlot* row = table_slot_create(table, nullptr);
    IndexScanDesc scan = snowflake::begin_index_scan(table, index, GetActiveSnapshot(), 1);
    index_rescan(scan, &key, 1, nullptr, 0);
    bool is_missing = !index_getnext_slot(scan, ForwardScanDirection, row);
    const Datum value = is_missing ? 0 : slot_getattr(row, 2, &is_missing);
    if (!is_missing) {
        const auto* column = TupleDescAttr(RelationGetDescr(table), 1);
        *new_id = datumCopy(value, column->attbyval, column->attlen);
    }
    index_endscan(scan);
    ExecDropSingleTupleTableSlot(row);
    index_close(index, NoLock);
    return !is_missing;
}

bool find(FunctionCallInfo fcinfo, Map* map, Datum old_id, Datum* new_id) {
    if (map->cache != nullptr && map->cache->find(old_id, new_id)) return true;
    Relation table = table_open(map->table, NoLock);
    if (map->cache == nullptr && --map->searches_left == 0)
        map->cache = MapCache::load(table, fcinfo->flinfo->fn_mcxt);
    const bool is_found = search_index(*map, table, old_id, new_id);
    table_close(table, NoLock);
    return is_found;
}

NullableDatum look_up(FunctionCallInfo fcinfo, Map* map, NullableDatum old_id,
                      NullableDatum otherwise) {
    Datum new_id = 0;
    if (!old_id.isnull && find(fcinfo, map, old_id.value, &new_id)) return {new_id, false};
    if (old_id.isnull || !otherwise.isnull) return otherwise;
    Oid output = InvalidOid;
    bool is_varlena = false;
    getTypeOutputInfo(map->old_type, &output, &is_varlena);
    ereport(ERROR, errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
            errmsg("value %s has no parent row, and so no new ID",
                   OidOutputFunctionCall(output, old_id.value)));
    pg_unreachable();
}

struct Elements {
    Datum* values;
    bool* nulls;
    int count;
};

Elements elements_of(ArrayType* array) {
    int16 length = 0;
    bool by_value = false;
    char alignment = 0;
    get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &alignment);
    Elements found{};
    deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, alignment, &found.values,
                      &found.nulls, &found.count);
    return found;
}

}  // namespace

void snowflake::empty_kept_cache(Oid map) {
    if (MapCache* cache = kept_cache(map)) cache->empty();
}

SNOWFLAKE_FUNCTION(snowflake_look_up) {
    if (PG_ARGISNULL(0)) PG_RETURN_NULL();
    Map* map = open_map(fcinfo, get_fn_expr_argtype(fcinfo->flinfo, 1),
                        get_fn_expr_rettype(fcinfo->flinfo));
    const NullableDatum result = look_up(fcinfo, map, fcinfo->args[1], fcinfo->args[2]);
    fcinfo->isnull = result.isnull;
    return result.value;
}

// The same for each element. The result has the array's shape.
SNOWFLAKE_FUNCTION(snowflake_look_up_each) {
    if (PG_ARGISNULL(0) || PG_ARGISNULL(1)) PG_RETURN_NULL();
    ArrayType* array = PG_GETARG_ARRAYTYPE_P(1);
    Map* map = open_map(fcinfo, ARR_ELEMTYPE(array),
                        get_element_type(get_fn_expr_rettype(fcinfo->flinfo)));
    const Elements ids = elements_of(array);
    const Elements others = PG_ARGISNULL(2) ? Elements{} : elements_of(PG_GETARG_ARRAYTYPE_P(2));
    for (int i = 0; i < ids.count; i++) {
        const NullableDatum otherwise = i < others.count
                                            ? NullableDatum{others.values[i], others.nulls[i]}
                                            : NullableDatum{0, true};
        const NullableDatum result = look_up(fcinfo, map, {ids.values[i], ids.nulls[i]}, otherwise);
        ids.values[i] = result.value;
        ids.nulls[i] = result.isnull;
    }
    int16 length = 0;
    bool by_value = false;
    char alignment = 0;
    get_typlenbyvalalign(map->new_type, &length, &by_value, &alignment);
    PG_RETURN_ARRAYTYPE_P(construct_md_array(ids.values, ids.nulls, ARR_NDIM(array),
                                             ARR_DIMS(array), ARR_LBOUND(array), map->new_type,
                                             length, by_value, alignment));
}

// Caches a map for the rest of the client's statement, and opens it to the owners whose rows that
// converts. The map's rows must be committed. The second argument says that some may have
// changed since an earlier call.
SNOWFLAKE_FUNCTION(snowflake_keep_map) {
    const Oid id = PG_GETARG_OID(0);
    snowflake::require_owner(id);
    if (PortalContext == nullptr)  // as in a trigger at commit
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("a map can be cached only for a client's statement"));
    const bool has_changed = PG_NARGS() > 1 && PG_GETARG_BOOL(1);  // 0.2.0 has one argument
    if (kept_cache(id) != nullptr && !has_changed) PG_RETURN_VOID();
    Relation table = table_open(id, AccessShareLock);
    const char kind = table->rd_rel->relkind;
    if ((kind != RELKIND_MATVIEW && kind != RELKIND_RELATION) || table->rd_rel->relrowsecurity ||
        RELATION_IS_OTHER_TEMP(table) || RelationGetNumberOfAttributes(table) < 2)
        refuse_map(id);
    snowflake::empty_kept_cache(id);
    auto* kept = static_cast<KeptMap*>(MemoryContextAlloc(PortalContext, sizeof(KeptMap)));
    *kept = {id, MapCache::load(table, PortalContext), {forget_map, kept}, kept_maps};
    MemoryContextRegisterResetCallback(PortalContext, &kept->forget);
    kept_maps = kept;
    table_close(table, NoLock);
    PG_RETURN_VOID();
}
