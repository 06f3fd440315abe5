#include "pg/columns/defaults.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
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
    List* queue = list_make1(&start);
    for (int i = 0; i < list_length(queue); ++i) {
        CHECK_FOR_INTERRUPTS();
        const Column column = *static_cast<Column*>(list_nth(queue, i));
        const DefaultLayout own = own_layout(column);
        answer.lasting = answer.lasting && own.lasting;
        if (own.layout && *own.layout != kDefaultLayout) {
            answer.held = {*own.layout, column.table, static_cast<AttrNumber>(column.number)};
            break;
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

}  // namespace

const Layout* generated_layout(Oid table, AttrNumber column) {
    load_catalog();
    const DefaultLayout own = own_layout({table, column});
    return own.layout ? shallow_copy(&*own.layout) : nullptr;
}

const HeldLayout* held_layout(Oid table, AttrNumber column) {
    const Column key{table, column};
    auto* answer = static_cast<Answer*>(hash_search(current_answers(), &key, HASH_FIND, nullptr));
    Answer fresh{};
    if (answer == nullptr) {
        const uint64 changes_before = catalog_changes();
        load_catalog();
        fresh = search_held(key);
        answer = &fresh;
        if (fresh.lasting && catalog_changes() == changes_before) {
            *static_cast<Answer*>(hash_search(answers, &key, HASH_ENTER, nullptr)) = fresh;
        }
    }
    return answer->held ? shallow_copy(&*answer->held) : nullptr;
}

}  // namespace snowflake
