#include "pg/planner/once.h"

#include "pg/base/catalog.h"
#include "pg/planner/filters.h"
#include "pg/planner/planning.h"

namespace snowflake {
namespace {

struct Evaluated {
    const PlannerInfo* root;
    Expr* value;
    Node* parameter;
};

// Between finding a query's aggregates and opening its tables, the planner tries min() and max() as
// subqueries with a LIMIT. These can use the query's parameters, but cannot have their own.
bool is_min_max_trial(const PlannerInfo* root) {
    const PlannerInfo* outer = root->parent_root;
    return outer != nullptr && outer->agginfos != NIL && outer->simple_rel_array == nullptr;
}

Node* plan_subquery(PlannerInfo* root, Expr* value) {
    Query* query = makeNode(Query);
    query->commandType = CMD_SELECT;
    query->jointree = makeFromExpr(NIL, nullptr);
    query->targetList = list_make1(makeTargetEntry(value, 1, nullptr, false));
    SubLink* link = makeNode(SubLink);
    link->subLinkType = EXPR_SUBLINK;
    link->subselect = as_node(query);
    link->location = -1;
    return SS_process_sublinks(root, as_node(link), false);
}

bool find_bound_call(Node* node, void*) {
    if (node == nullptr) return false;
    const auto* call = NODE_AS(FuncExpr, node);
    return (call != nullptr && is_bound_function(call->funcid)) ||
           expression_tree_walker(node, as_walker(find_bound_call), nullptr);
}

Node* with_parameters(Node* node, void* root) {
    if (!mentions_bound_call(node)) return node;
    if (!IsA(node, List) && is_fixed(node))
        return as_node(evaluated_once(static_cast<PlannerInfo*>(root), as_expr(node)));
    // What stands in a CASE, say, may be there so as not to be evaluated.
    const bool is_transparent = IsA(node, List) || IsA(node, BoolExpr) || IsA(node, OpExpr);
    return is_transparent ? expression_tree_mutator(node, as_mutator(with_parameters), root) : node;
}

}  // namespace

Expr* evaluated_once(PlannerInfo* root, Expr* value) {
    if (is_min_max_trial(root)) root = root->parent_root;
    List*& evaluated = current_planning(root).evaluated;
    for (const auto* earlier : Each<Evaluated>{evaluated}) {
        if (earlier->root == root && equal(earlier->value, value))
            return as_expr(copyObjectImpl(earlier->parameter));
    }
    const Evaluated entry{root, value, plan_subquery(root, value)};
    evaluated = lappend(evaluated, shallow_copy(&entry));
    return as_expr(entry.parameter);
}

bool mentions_bound_call(void* node) {
    return find_bound_call(as_node(node), nullptr);
}

List* with_bounds_to_send(PlannerInfo* root, const RelOptInfo* rel, List* conjuncts) {
    List* result = NIL;
    for (Node* clause : Each<Node>{conjuncts}) {
        const bool is_on_table =
            mentions_bound_call(clause) &&
            bms_is_member(static_cast<int>(rel->relid), pull_varnos(root, clause));
        result = lappend(result, is_on_table ? with_parameters(clause, root) : clause);
    }
    return result;
}

}  // namespace snowflake
