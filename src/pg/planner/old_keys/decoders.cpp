#include "pg/planner/old_keys/decoders.h"

#include "pg/base/catalog.h"
#include "pg/columns/related.h"
#include "pg/planner/expressions.h"
#include "pg/planner/wrappers.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

std::optional<OldKeys> old_keys_of_sources(List* sources) {
    std::optional<OldKeys> all;
    for (const auto* source : Each<Source>{sources}) {
        if (!OidIsValid(source->table)) continue;
        if (const OldKeys* keys = old_keys_of(source->table, source->column)) add_to(all, *keys);
    }
    return all;
}

// Citus may send these clauses to a shard unread, from a connection that has not loaded the
// library. And a shard applies its own copy of a policy.
bool may_be_unchecked(const Query* query) {
    return query->returningList != NIL || query->onConflict != nullptr ||
           query->groupClause != NIL || query->havingQual != nullptr || query->hasRowSecurity;
}

bool are_never_null(List* sources) {
    for (const auto* source : Each<Source>{sources}) {
        if (!is_never_null(*source)) return false;
    }
    return true;
}

bool respell(Node* node, void* level) {
    if (node == nullptr) return false;
    FuncExpr* call = as_time_call(node);
    if (call != nullptr && old_keys_in(static_cast<Level*>(level), linitial(call->args))) {
        call->args = list_make3(linitial(call->args), layout_of_call(call), id_constant(kNoFloor));
        call->funcid = catalog().key_time;
    }
    return expression_tree_walker(node, as_walker(respell), level);
}

// A call with no layout was given a constant that has no place in the query's text.
bool restore_spelling(Node* node, void*) {
    if (node == nullptr) return false;
    FuncExpr* call = as_time_call(node);
    if (call != nullptr && call->funcid == catalog().key_time) {
        const Const* layout = known_value(lsecond(call->args));
        const bool has_layout = layout == nullptr || layout->location >= 0 ||
                                datum_layout(layout->constvalue) != kDefaultLayout;
        call->args = list_truncate(list_copy(call->args), has_layout ? 2 : 1);
        call->funcid = catalog().timestamp[has_layout ? 1 : 0];
    }
    return expression_tree_walker(node, as_walker(restore_spelling), nullptr);
}

// A condition that is pushed into a subquery is folded again, and can then be of fewer columns. The
// planner also folds that of an EXISTS early, as if its columns were the outer query's. A floor in
// the query's text stays: a foreign-data wrapper has sent it, from a server with its own records.
Expr* traced_again(const PlannerInfo* root, const FuncExpr* call) {
    const auto* floor = NODE_AS(Const, lthird(call->args));
    if (!may_hide_time(call) || floor == nullptr || floor->location >= 0) return nullptr;
    List* sources = sources_of(level_of(root), linitial(call->args));
    for (const auto* source : Each<Source>{sources}) {
        if (!OidIsValid(source->table)) return nullptr;
    }
    List* arguments = list_truncate(list_copy(call->args), 2);
    const std::optional<OldKeys> keys = old_keys_of_sources(sources);
    if (!keys) return call_of(catalog().timestamp[1], TIMESTAMPTZOID, arguments);
    return call_of(call->funcid, TIMESTAMPTZOID, lappend(arguments, id_constant(keys->last + 1)));
}

}  // namespace

std::optional<OldKeys> old_keys_in(const Level* level, void* value) {
    List* sources = sources_of(level, value);
    if (level != nullptr && may_be_unchecked(level->query)) {
        for (auto* source : Each<Source>{sources}) {
            const Column whole = with_shard_as_table({source->table, source->column});
            source->table = whole.table;
            source->column = static_cast<AttrNumber>(whole.number);
        }
    }
    return old_keys_of_sources(sources);
}

std::optional<OldKeys> old_keys_behind_null(const Level* level, void* time) {
    std::optional<OldKeys> all;
    for (const auto* source : Each<Source>{sources_of(level, time)}) {
        const FuncExpr* call = as_time_call(source->value);
        if (call == nullptr && is_never_null(*source)) continue;
        if (call == nullptr || source->may_be_lost) return std::nullopt;
        List* ids = sources_of(source->level, linitial(call->args));
        if (!are_never_null(ids)) return std::nullopt;
        if (const std::optional<OldKeys> keys = old_keys_of_sources(ids)) add_to(all, *keys);
    }
    return all;
}

Expr* without_false_times(PlannerInfo* root, const FuncExpr* call) {
    const Catalog& known = catalog();
    const Oid function = call->funcid;
    const bool is_time = function == known.timestamp[0] || function == known.timestamp[1];
    const bool is_parts = function == known.parts || function == known.layout_parts;
    const bool is_json = function == known.json || function == known.layout_json;
    // What is folded once tables are open has been folded before, or is a constraint.
    if (!OidIsValid(known.key_time) || root->simple_rel_array != nullptr) return nullptr;
    if (function == known.key_time) return traced_again(root, call);
    if (!is_time && !is_parts && !is_json) return nullptr;
    void* id = linitial(call->args);
    const std::optional<OldKeys> keys = old_keys_in(level_of(root), id);
    // A call that the role may not make stays, and fails.
    if (!keys || !may_execute(function)) return nullptr;
    record_plan_function_dependency(root, function);
    Expr* floor = id_constant(keys->last + 1);
    if (is_parts) {
        Expr* dated = call_of(known.key_or_null, INT8OID, list_make2(id, floor));
        return call_of(known.layout_parts, RECORDOID, list_make2(dated, layout_of_call(call)));
    }
    return call_of(is_time ? known.key_time : known.key_json, call->funcresulttype,
                   list_make3(id, layout_of_call(call), floor));
}

void respell_definitions(PlannerInfo* root, RelOptInfo* rel) {
    List* definitions = rel->part_scheme != nullptr ? list_make1(rel->partexprs[0]) : NIL;
    for (const auto* index : Each<IndexOptInfo>{rel->indexlist}) {
        if (index->indexprs != NIL || index->indpred != NIL)
            definitions = lappend(definitions, list_make2(index->indexprs, index->indpred));
    }
    if (mentions_time_call(definitions))
        respell(as_node(definitions), const_cast<Level*>(level_of(root)));
}

void respell_conflict_target(const Query* query) {
    if (query->onConflict == nullptr) return;
    restore_spelling(as_node(query->onConflict->arbiterElems), nullptr);
    restore_spelling(query->onConflict->arbiterWhere, nullptr);
}

}  // namespace snowflake
