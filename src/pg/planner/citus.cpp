#include "pg/planner/citus.h"

#include "pg/base/catalog.h"
#include "pg/base/citus.h"
#include "pg/columns/callers.h"
#include "pg/columns/old_keys.h"
#include "pg/planner/conditions.h"
#include "pg/planner/expressions.h"
#include "pg/planner/old_keys/given_bounds.h"
#include "pg/planner/old_keys/queries.h"

namespace snowflake {
namespace {

bool may_concern_times(Node* node, void*) {
    if (node == nullptr) return false;
    if (auto* query = NODE_AS(Query, node))
        return query_tree_walker(query, as_walker(may_concern_times), nullptr, 0);
    const auto* call = NODE_AS(FuncExpr, node);
    if (call != nullptr && call->funcid >= FirstNormalObjectId && call->args != NIL) {
        load_catalog();
        if (concerns_times(call->funcid) || is_sql_function(call->funcid)) return true;
    }
    return expression_tree_walker(node, as_walker(may_concern_times), nullptr);
}

bool has_columns(Node* node, void*) {
    return node != nullptr && (IsA(node, Var) || IsA(node, Aggref) || IsA(node, GroupingFunc) ||
                               expression_tree_walker(node, as_walker(has_columns), nullptr));
}

// Citus fails on a call that has no column but has a subquery, as a floor could. So a subquery that
// is only an expression gives way to that.
Node* without_bare_subqueries(Node* node, void*) {
    const auto* link = NODE_AS(SubLink, node);
    const auto* query = link != nullptr && link->subLinkType == EXPR_SUBLINK
                            ? NODE_AS(Query, link->subselect)
                            : nullptr;
    if (query != nullptr && query->rtable == NIL && query->jointree->quals == nullptr &&
        query->havingQual == nullptr && query->limitCount == nullptr &&
        query->limitOffset == nullptr && !query->hasAggs && !query->hasWindowFuncs &&
        !query->hasTargetSRFs && !query->hasSubLinks) {
        Node* value = as_node(linitial_node(TargetEntry, query->targetList)->expr);
        if (exprType(value) == INT8OID && !contain_volatile_functions(value) &&
            !has_columns(value, nullptr))
            return value;
    }
    return expression_tree_mutator(node, as_mutator(without_bare_subqueries), nullptr);
}

// Folding inlines SQL functions, and gives each decoder of old keys its floor.
Node* fold(Node* node, void* root) {
    if (node == nullptr || IsA(node, Query)) return node;
    if (IsA(node, List) || IsA(node, FromExpr) || IsA(node, JoinExpr) || IsA(node, RangeTblRef) ||
        IsA(node, CommonTableExpr) || IsA(node, SetOperationStmt) || IsA(node, RangeTblFunction))
        return expression_tree_mutator(node, as_mutator(fold), root);
    return eval_const_expressions(static_cast<PlannerInfo*>(root),
                                  without_bare_subqueries(node, nullptr));
}

void change_query(Query* query, PlannerInfo* outer, PlannerGlobal* global);

bool change_subqueries(Node* node, void* root) {
    if (auto* query = NODE_AS(Query, node)) {
        auto* outer = static_cast<PlannerInfo*>(root);
        change_query(query, outer, outer->glob);
        return false;
    }
    return expression_tree_walker(node, as_walker(change_subqueries), root);
}

// The conflict target must go on matching its index, so it stays as it is.
void change_query(Query* query, PlannerInfo* outer, PlannerGlobal* global) {
    check_stack_depth();
    PlannerInfo* root = makeNode(PlannerInfo);
    root->parse = query;
    root->parent_root = outer;
    root->glob = global;
    root->planner_cxt = CurrentMemoryContext;
    const auto* conflict = query->onConflict;
    query_tree_walker(query, as_walker(change_subqueries), root, QTW_IGNORE_JOINALIASES);
    query_tree_mutator(query, as_mutator(fold), root,
                       QTW_DONT_COPY_QUERY | QTW_IGNORE_RC_SUBQUERIES | QTW_IGNORE_JOINALIASES);
    if (conflict != nullptr) {
        query->onConflict->arbiterElems = conflict->arbiterElems;
        query->onConflict->arbiterWhere = conflict->arbiterWhere;
    }
    root->processed_tlist = query->targetList;
    allow_for_old_keys_ahead(root);
}

bool is_our_test(Node* node, void*) {
    if (node == nullptr) return false;
    const auto* call = NODE_AS(FuncExpr, node);
    return (call != nullptr && (call->funcid == catalog().is_settled ||
                                call->funcid == catalog().is_filter_settled)) ||
           expression_tree_walker(node, as_walker(is_our_test), nullptr);
}

// Spells our own CASE and COALESCE as calls, which Citus takes in a write too.
Node* without_cases(Node* node, void*) {
    if (node == nullptr) return nullptr;
    if (auto* query = NODE_AS(Query, node))
        return as_node(query_tree_mutator(query, as_mutator(without_cases), nullptr, 0));
    node = expression_tree_mutator(node, as_mutator(without_cases), nullptr);
    List* arguments = NIL;
    if (const auto* choice = NODE_AS(CaseExpr, node); choice != nullptr && choice->location < 0 &&
                                                      choice->arg == nullptr &&
                                                      list_length(choice->args) == 1) {
        const auto* when = linitial_node(CaseWhen, choice->args);
        arguments = list_make3(when->expr, when->result, choice->defresult);
    } else if (const auto* first = NODE_AS(CoalesceExpr, node);
               first != nullptr && first->location < 0 && list_length(first->args) == 2) {
        arguments = list_make3(null_test(linitial(first->args)), lsecond(first->args),
                               linitial(first->args));
    }
    const bool is_floor = arguments != NIL && constant_id(lsecond(arguments)) == kNoFloor;
    if (!is_floor && !is_our_test(as_node(arguments), nullptr)) return node;
    return as_node(call_of(catalog().either, exprType(node), arguments));
}

// A floor that has a place in the text is left alone by whoever plans the query next.
bool pin_floors(Node* node, void* asks_connection) {
    if (node == nullptr) return false;
    if (auto* query = NODE_AS(Query, node))
        return query_tree_walker(query, as_walker(pin_floors), asks_connection, 0);
    if (const auto* call = NODE_AS(FuncExpr, node)) {
        auto* floor =
            call->funcid == catalog().key_time ? NODE_AS(Const, llast(call->args)) : nullptr;
        if (floor != nullptr) floor->location = 0;
        if (call->funcid == catalog().bound_time) *static_cast<bool*>(asks_connection) = true;
    }
    return expression_tree_walker(node, as_walker(pin_floors), asks_connection);
}

}  // namespace

bool concerns_times(Oid function) {
    const Catalog& known = catalog();
    for (const Oid each :
         {known.timestamp[0], known.timestamp[1], known.min_id[0], known.min_id[1], known.max_id[0],
          known.max_id[1], known.parts, known.layout_parts, known.json, known.layout_json}) {
        if (function == each) return true;
    }
    return false;
}

bool has_old_keys(Oid table) {
    if (table < FirstNormalObjectId) return false;
    for (AttrNumber column = 1; get_attname(table, column, true) != nullptr; ++column) {
        if (old_keys_of(table, column) != nullptr) return true;
    }
    return false;
}

PlannerGlobal* prepare_for_citus(Planning& planning, Query* query, ParamListInfo parameters) {
    if (!has_citus() || !(has_given_bounds() || may_concern_times(as_node(query), nullptr)))
        return nullptr;
    planning.is_distributed = uses_citus_table(query);
    load_catalog();
    if (!planning.is_distributed || !OidIsValid(catalog().either) ||
        !any_entry(query, [](const RangeTblEntry* entry) { return has_old_keys(entry->relid); }))
        return nullptr;
    PlannerGlobal* global = makeNode(PlannerGlobal);
    global->boundParams = parameters;
    change_query(query, nullptr, global);
    *query = *castNode(Query, without_cases(as_node(query), nullptr));  // no part is shared now
    pin_floors(as_node(query), &planning.needs_values);
    return global;
}

// Only this connection knows whether a parameter is a bound. A dear plan for any values makes the
// server plan for the ones that it is given.
void finish_for_citus(const Planning& planning, const PlannerGlobal* prepared, PlannedStmt* plan) {
    plan->invalItems = list_concat(plan->invalItems, prepared->invalItems);
    if (planning.needs_values) plan->planTree->total_cost += disable_cost;
}

}  // namespace snowflake
