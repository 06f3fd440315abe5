// Where a query's conditions are rewritten: first in the join tree, and again in each member of a
// partitioned table or a UNION ALL.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Gives `visit` each WHERE and ON condition of a join tree, and whether indexes can serve it. A
// full join reads both sides whole, whatever its condition.
template <typename Visit>
void visit_conditions(Node* node, Visit visit) {
    check_stack_depth();
    if (auto* from = NODE_AS(FromExpr, node)) {
        for (Node* item : Each<Node>{from->fromlist}) visit_conditions(item, visit);
        visit(from->quals, true);
    } else if (auto* join = NODE_AS(JoinExpr, node)) {
        visit_conditions(join->larg, visit);
        visit_conditions(join->rarg, visit);
        visit(join->quals, join->jointype != JOIN_FULL);
    }
}

// The same once the planner has made each a list of conjuncts, for which `replace` gives another.
template <typename Replace>
void replace_conditions(Node* node, Replace replace) {
    visit_conditions(node, [&](Node*& condition, bool can_use_index) {
        if (auto* conjuncts = NODE_AS(List, condition))
            condition = as_node(replace(conjuncts, can_use_index));
    });
}

bool is_foreign(PlannerInfo* root, const RelOptInfo* rel);

// A list of conjuncts, with its filters on `rel` rewritten as suits that relation.
List* rewrite_conjuncts(PlannerInfo* root, RelOptInfo* rel, List* conjuncts);

// Rewrites the WHERE, ON and policy conditions on a base relation, before the planner reads them.
void rewrite_join_tree(PlannerInfo* root, RelOptInfo* rel);

// Arranges for a member's copy of its parent's conditions to be rewritten.
void prepare_member(PlannerInfo* root, RelOptInfo* member);

// Undoes what prepare_member() did to the parent, once every member has been planned.
void finish_members(PlannerInfo* root, RelOptInfo* parent);

}  // namespace snowflake
