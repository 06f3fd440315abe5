// Reads the trees that the catalog stores: views, rules, checks, policies and the like. This takes
// no lock on a user's relation.
#include "pg/migrate/attempt.h"
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

// A catalog that keeps expressions over one table.
struct Catalog {
    Oid id;
    const char* oid_column;
    const char* rel_column;
    const char* tree_columns[2];
};

constexpr Catalog kCatalogs[] = {
    {AttrDefaultRelationId, "oid", "adrelid", {"adbin"}},
    {ConstraintRelationId, "oid", "conrelid", {"conbin"}},
    {IndexRelationId, "indexrelid", "indrelid", {"indexprs", "indpred"}},
    {PolicyRelationId, "oid", "polrelid", {"polqual", "polwithcheck"}},
    {PublicationRelRelationId, "oid", "prrelid", {"prqual"}},
    {RewriteRelationId, "oid", "ev_class", {"ev_qual", "ev_action"}},
    {StatisticExtRelationId, "oid", "stxrelid", {"stxexprs"}},
    {TriggerRelationId, "oid", "tgrelid", {"tgqual"}},
};

struct View {
    Oid rel;
    List* columns;  // NIL while it is being read, so that a cycle ends
};

// Null if the column is NULL, or absent from this version of the catalog.
Node* stored_tree(HeapTuple row, TupleDesc columns, const char* column) {
    const int attnum = column != nullptr ? SPI_fnumber(columns, column) : 0;
    const char* tree = attnum > 0 ? SPI_getvalue(row, columns, attnum) : nullptr;
    return tree != nullptr ? as_node(stringToNode(tree)) : nullptr;
}

HeapTuple copy_row(Relation catalog, const char* oid_column, Oid object) {
    ScanKeyData key;
    ScanKeyInit(&key, get_attnum(RelationGetRelid(catalog), oid_column), BTEqualStrategyNumber,
                F_OIDEQ, ObjectIdGetDatum(object));
    const Oid id = RelationGetRelid(catalog);
    const Oid index = id == IndexRelationId         ? IndexRelidIndexId
                      : id == AttrDefaultRelationId ? AttrDefaultOidIndexId
                                                    : get_object_oid_index(id);
    SysScanDesc scan = systable_beginscan(catalog, index, true, nullptr, 1, &key);
    HeapTuple row = heap_copytuple(systable_getnext(scan));
    systable_endscan(scan);
    return row;
}

void follow_table_part(Place& place, const Catalog& catalog, Oid object) {
    Relation relation = table_open(catalog.id, AccessShareLock);
    TupleDesc columns = CreateTupleDescCopy(RelationGetDescr(relation));
    HeapTuple row = copy_row(relation, catalog.oid_column, object);
    table_close(relation, AccessShareLock);
    if (row == nullptr) return;
    bool is_null = false;
    const Datum rel =
        SPI_getbinval(row, columns, SPI_fnumber(columns, catalog.rel_column), &is_null);
    Scope scope{.place = &place, .rel = DatumGetObjectId(rel)};
    if (catalog.id == AttrDefaultRelationId) {  // a default, or a generated column's expression
        const AttrNumber attnum = reinterpret_cast<Form_pg_attrdef>(GETSTRUCT(row))->adnum;
        Node* value = strip_implicit_coercions(stored_tree(row, columns, "adbin"));
        return fill_column(place, follow(scope, value), column_term(*place.run, scope.rel, attnum));
    }
    for (const char* column : catalog.tree_columns)
        follow_all(scope, stored_tree(row, columns, column));
    if (catalog.id == TriggerRelationId) follow_trigger_function(*place.run, row, columns);
}

Query* view_query(Oid view) {
    HeapTuple rule =
        SearchSysCache2(RULERELNAME, ObjectIdGetDatum(view), CStringGetDatum(ViewSelectRuleName));
    if (!HeapTupleIsValid(rule)) return nullptr;
    bool is_null = false;
    const Datum actions = SysCacheGetAttr(RULERELNAME, rule, Anum_pg_rewrite_ev_action, &is_null);
    auto* queries = static_cast<List*>(stringToNode(TextDatumGetCString(actions)));
    ReleaseSysCache(rule);
    return linitial_node(Query, queries);
}

bool is_view(Oid rel) {
    const char kind = get_rel_relkind(rel);
    return rel >= FirstNormalObjectId && (kind == RELKIND_VIEW || kind == RELKIND_MATVIEW);
}

// Reads a view the first time that it is met.
List* view_columns(Run& run, Oid rel) {
    if (run.views == nullptr) run.views = make_table(run.memory, sizeof(Oid), sizeof(View));
    bool is_known = false;
    auto* view = static_cast<View*>(hash_search(run.views, &rel, HASH_ENTER, &is_known));
    if (is_known) return view->columns;
    view->columns = NIL;
    attempt_and_free([&] {
        Place place{.run = &run, .catalog = RelationRelationId, .object = rel, .is_stored = true};
        Query* query = view_query(rel);
        List* columns = query != nullptr ? follow_query(place, query) : NIL;
        MemoryContextSwitchTo(run.memory);
        for (const Term* column : Each<Term>{columns})
            view->columns = lappend(view->columns, lasting_copy(run, *column));
    });
    return view->columns;
}

}  // namespace

Term* lasting_copy(const Run& run, const Term& term) {
    MemoryContext caller = MemoryContextSwitchTo(run.memory);
    Term* copy = shallow_copy(&term);
    copy->sources = bms_copy(term.sources);
    copy->in_json = bms_copy(term.in_json);
    copy->variable = nullptr;
    copy->name = nullptr;
    copy->literal = term.literal != nullptr ? pstrdup(term.literal) : nullptr;
    copy->fallback = term.fallback != nullptr ? pstrdup(term.fallback) : nullptr;
    copy->stepped_from = NIL;
    MemoryContextSwitchTo(caller);
    return copy;
}

// A view's column stands for what it selects. The type is InvalidOid if there is no such column.
Term column_term(Run& run, Oid rel, AttrNumber attnum) {
    HeapTuple row = SearchSysCacheAttNum(rel, attnum);
    if (!HeapTupleIsValid(row)) return {};
    const auto* attribute = reinterpret_cast<Form_pg_attribute>(GETSTRUCT(row));
    Term term = plain_term(attribute->atttypid, attribute->atttypmod);
    const char* name = pstrdup(NameStr(attribute->attname));
    ReleaseSysCache(row);
    term.rel = rel;
    term.attnum = attnum;
    if (const FamilyColumn* member = family_column(run, rel, attnum)) {
        term.type = member->new_type;
        if (term.is_retyped()) term.typmod = -1;
        term.sources = bms_make_singleton(member->number);
        term.holds = Holds::kKey;
    } else if (is_view(rel)) {
        List* columns = view_columns(run, rel);
        if (attnum > 0 && attnum <= list_length(columns))
            term = *static_cast<Term*>(list_nth(columns, attnum - 1));
    }
    term.name = name;
    return term;
}

// A relation's columns, without the dropped ones.
List* row_terms(Run& run, Oid rel) {
    HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(rel));
    if (!HeapTupleIsValid(row)) return NIL;
    const int16 count = reinterpret_cast<Form_pg_class>(GETSTRUCT(row))->relnatts;
    ReleaseSysCache(row);
    List* terms = NIL;
    for (AttrNumber attnum = 1; attnum <= count; attnum++) {
        const Term term = column_term(run, rel, attnum);
        if (OidIsValid(term.type)) terms = lappend(terms, shallow_copy(&term));
    }
    return terms;
}

// An object that the caller may not look into, or that is dropped meanwhile, is passed over.
void follow_object(Run& run, Oid catalog, Oid object) {
    if (catalog == ProcedureRelationId) return follow_routine(run, object);
    if (catalog == RelationRelationId && is_view(object)) {
        view_columns(run, object);
        return;
    }
    Place place{.run = &run, .catalog = catalog, .object = object, .is_stored = true};
    for (const Catalog& known : kCatalogs) {
        if (known.id == (catalog == RelationRelationId ? IndexRelationId : catalog))
            attempt_and_free([&] { follow_table_part(place, known, object); });
    }
}

}  // namespace snowflake::flow
