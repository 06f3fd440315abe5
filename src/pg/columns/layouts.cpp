#include "pg/columns/defaults.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/columns/callers.h"
#include "pg/columns/layouts.h"
#include "pg/columns/related.h"

namespace snowflake {
namespace {

Node* stored_default(Column column) {
    for (HeapTuple row : Each<HeapTupleData>{rows_about(
             column.table, AttrDefaultRelationId, AttrDefaultIndexId, Anum_pg_attrdef_adrelid)}) {
        if (fields<FormData_pg_attrdef>(row).adnum != column.number) continue;
        Relation defaults = table_open(AttrDefaultRelationId, AccessShareLock);
        bool is_null = false;
        const Datum tree =
            heap_getattr(row, Anum_pg_attrdef_adbin, RelationGetDescr(defaults), &is_null);
        table_close(defaults, AccessShareLock);
        return as_node(stringToNode(TextDatumGetCString(tree)));
    }
    return nullptr;
}

DefaultLayout own_layout(Column column) {
    const FormData_pg_attribute* attribute = id_attribute(column);
    if (attribute == nullptr || attribute->attidentity != '\0' || attribute->attgenerated != '\0')
        return {};
    Node* default_value =
        attribute->atthasdef ? stored_default(column) : get_typdefault(attribute->atttypid);
    if (default_value != nullptr) return layout_of_default(column.table, default_value);
    if (!get_rel_relispartition(column.table)) return {};
    check_stack_depth();
    List* parents = parent_columns(column, NameStr(attribute->attname));
    return parents != NIL ? own_layout(*static_cast<Column*>(linitial(parents))) : DefaultLayout{};
}

struct Answer {
    Column column;
    std::optional<HeldLayout> held;
    bool lasting;
};

// Breadth first, since foreign keys can form cycles.
Answer search_held(Column start) {
    Answer answer{start, std::nullopt, true};
    start = with_shard_as_table(start);
    List* queue = list_make1(&start);
    for (int i = 0; i < list_length(queue); ++i) {
        CHECK_FOR_INTERRUPTS();
        const Column column = *static_cast<Column*>(list_nth(queue, i));
        const DefaultLayout own = own_layout(column);
        answer.lasting = answer.lasting && own.lasting;
        if (own.layout) {
            answer.held = {*own.layout, column.table, static_cast<AttrNumber>(column.number)};
            if (*own.layout != kDefaultLayout) break;
        }
        const FormData_pg_attribute* attribute = own.layout ? nullptr : id_attribute(column);
        if (attribute == nullptr) continue;
        for (auto* next :
             Each<Column>{list_concat(referenced_columns(column),
                                      parent_columns(column, NameStr(attribute->attname)))}) {
            if (!has_column(queue, *next)) queue = lappend(queue, next);
        }
    }
    return answer;
}

// Leaves out those of snowflake_nextval(), on which the defaults of thousands of tables may depend.
List* callers_of_functions() {
    const Oid bare = catalog().nextval[0];
    return list_concat(dependants_of(ProcedureRelationId, FirstNormalObjectId, bare - 1),
                       dependants_of(ProcedureRelationId, bare + 1, OID_MAX));
}

bool may_generate_other_times(Oid function) {
    return function == catalog().nextval[1] || function == catalog().nextval[2] ||
           (is_sql_function(function) && getBaseType(get_func_rettype(function)) == INT8OID);
}

struct TimesSearch {
    Answer answer{{}, std::nullopt, true};
    Datum harmless = 0;  // the last default that kept the default's times; the next is often alike

    // Returns whether the column is known to have the default's times.
    bool in_column(Column column) {
        const DefaultLayout own = own_layout(column);
        answer.lasting = answer.lasting && own.lasting;
        if (!own.layout || !has_other_times(*own.layout)) return own.layout.has_value();
        if (!isOtherTempNamespace(get_rel_namespace(column.table)))
            answer.held = {*own.layout, column.table, static_cast<AttrNumber>(column.number)};
        return false;
    }

    void in_default(Relation defaults, Oid object) {
        for (HeapTuple row : Each<HeapTupleData>{rows_about(
                 object, AttrDefaultRelationId, AttrDefaultOidIndexId, Anum_pg_attrdef_oid)}) {
            bool is_null = false;
            const Datum tree =
                heap_getattr(row, Anum_pg_attrdef_adbin, RelationGetDescr(defaults), &is_null);
            if (harmless != 0 && datumIsEqual(tree, harmless, false, -1)) return;
            const auto& stored = fields<FormData_pg_attrdef>(row);
            if (in_column({stored.adrelid, stored.adnum})) harmless = tree;
        }
    }

    void in_domain(Oid domain) {
        for (HeapTuple row : Each<HeapTupleData>{dependants_of(TypeRelationId, domain)}) {
            const auto& user = fields<FormData_pg_depend>(row);
            if (user.classid != RelationRelationId) continue;
            // Those that have no default of their own are all alike.
            const FormData_pg_attribute* attribute = id_attribute({user.objid, user.objsubid});
            if (attribute == nullptr || attribute->atthasdef) continue;
            if (in_column({user.objid, user.objsubid}) || answer.held) return;
        }
    }
};

Answer search_other_times(Column) {
    TimesSearch search;
    Relation defaults = table_open(AttrDefaultRelationId, AccessShareLock);
    for (HeapTuple row : Each<HeapTupleData>{callers_of_functions()}) {
        CHECK_FOR_INTERRUPTS();
        const auto& caller = fields<FormData_pg_depend>(row);
        if (!may_generate_other_times(caller.refobjid)) continue;
        if (caller.classid == AttrDefaultRelationId) search.in_default(defaults, caller.objid);
        if (caller.classid == TypeRelationId) search.in_domain(caller.objid);
        if (search.answer.held) break;
    }
    table_close(defaults, AccessShareLock);
    return search.answer;
}

HTAB* answers = nullptr;
uint64 changes_answered = 0;

HTAB* current_answers() {
    if (changes_answered != catalog_changes()) {
        hash_destroy(answers);
        answers = nullptr;
        changes_answered = catalog_changes();
    }
    if (answers == nullptr) {
        HASHCTL sizes{};
        sizes.keysize = sizeof(Column);
        sizes.entrysize = sizeof(Answer);
        answers = hash_create("snowflake column layouts", 16, &sizes, HASH_ELEM | HASH_BLOBS);
    }
    return answers;
}

const HeldLayout* remembered(Column key, Answer (*search)(Column)) {
    auto* answer = static_cast<Answer*>(hash_search(current_answers(), &key, HASH_FIND, nullptr));
    Answer fresh{};
    if (answer == nullptr) {
        const uint64 changes_before = catalog_changes();
        load_catalog();
        fresh = search(key);
        fresh.column = key;
        answer = &fresh;
        if (fresh.lasting && catalog_changes() == changes_before) {
            *static_cast<Answer*>(hash_search(answers, &key, HASH_ENTER, nullptr)) = fresh;
        }
    }
    return answer->held ? shallow_copy(&*answer->held) : nullptr;
}

}  // namespace

const Layout* generated_layout(Oid table, AttrNumber column) {
    load_catalog();
    const DefaultLayout own = own_layout({table, column});
    return own.layout ? shallow_copy(&*own.layout) : nullptr;
}

const HeldLayout* held_layout(Oid table, AttrNumber column) {
    return remembered({table, column}, search_held);
}

const HeldLayout* column_with_other_times() {
    return remembered({InvalidOid, -1}, search_other_times);
}

}  // namespace snowflake
