#include "pg/planner/conditions.h"

#include "pg/planner/expressions.h"
#include "pg/planner/old_keys/floors.h"
#include "pg/planner/once.h"
#include "pg/planner/rewrite.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

// Whether the relation may have a use for filters as they are written: an index of its own on the
// decoded time, or members, which have not been looked at yet.
bool needs_filters(PlannerInfo* root, const RelOptInfo* rel) {
    if (planner_rt_fetch(rel->relid, root)->inh) return true;
    for (const auto* index : Each<IndexOptInfo>{rel->indexlist}) {
        if (mentions_time_call(index->indexprs) || mentions_time_call(index->indpred)) return true;
    }
    return false;
}

// Whether every condition of a join tree is one on the rows of its only relation.
bool has_one_relation(const FromExpr* from) {
    check_stack_depth();
    if (list_length(from->fromlist) != 1) return false;
    const auto* inner = NODE_AS(FromExpr, linitial(from->fromlist));
    return inner != nullptr ? has_one_relation(inner) : IsA(linitial(from->fromlist), RangeTblRef);
}

// Whether a bound is "id >= 0" on a column with no nulls, which every valid row passes.
bool passes_valid_rows(PlannerInfo* root, const RelOptInfo* rel, Expr* bound) {
    const auto* test = NODE_AS(OpExpr, bound);
    if (test == nullptr || test->opfuncid != F_INT8GE || constant_id(lsecond(test->args)) != 0)
        return false;
    const auto* column = NODE_AS(Var, linitial(test->args));
    return column != nullptr && is_not_null(root, rel, column->varattno);
}

// The planner would estimate "id >= 0" by reading the index's first page, which is much of the time
// of a short query. So the table is handed that bound here, with its estimate. Returns the
// other conjuncts.
List* hand_out_guard(PlannerInfo* root, RelOptInfo* rel, List* conjuncts, const List* written) {
    if (planner_rt_fetch(rel->relid, root)->inh || rel->indexlist == NIL ||
        !has_one_relation(root->parse->jointree)) {
        return conjuncts;
    }
    for (Expr* clause : Each<Expr>{conjuncts}) {
        if (!passes_valid_rows(root, rel, clause) || list_member_ptr(written, clause)) continue;
        RestrictInfo* guard = make_simple_restrictinfo(root, clause);
        guard->norm_selec = 1;
        rel->baserestrictinfo = lappend(rel->baserestrictinfo, guard);
        return list_delete_ptr(conjuncts, clause);
    }
    return conjuncts;
}

}  // namespace

bool is_foreign(PlannerInfo* root, const RelOptInfo* rel) {
    return planner_rt_fetch(rel->relid, root)->relkind == RELKIND_FOREIGN_TABLE;
}

List* rewrite_conjuncts(PlannerInfo* root, RelOptInfo* rel, List* conjuncts) {
    conjuncts = needs_filters(root, rel)
                    ? add_bounds({root, rel, Joins::kNone}, conjuncts)
                    : with_floors_absorbed(replace_filters({root, rel, Joins::kRanges}, conjuncts));
    return is_foreign(root, rel) ? with_bounds_to_send(root, rel, conjuncts) : conjuncts;
}

void rewrite_join_tree(PlannerInfo* root, RelOptInfo* rel) {
    replace_conditions(as_node(root->parse->jointree), [&](List* conjuncts, bool can_use_index) {
        if (!can_use_index) return conjuncts;
        return hand_out_guard(root, rel, rewrite_conjuncts(root, rel, conjuncts), conjuncts);
    });
    RangeTblEntry* entry = planner_rt_fetch(rel->relid, root);
    List* policies = NIL;
    for (List* policy : Each<List>{entry->securityQuals}) {
        policies = lappend(policies, rewrite_conjuncts(root, rel, policy));
    }
    entry->securityQuals = policies;
}

}  // namespace snowflake
