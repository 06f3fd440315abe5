#include "pg/planner/conditions.h"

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
        return can_use_index ? rewrite_conjuncts(root, rel, conjuncts) : conjuncts;
    });
    RangeTblEntry* entry = planner_rt_fetch(rel->relid, root);
    List* policies = NIL;
    for (List* policy : Each<List>{entry->securityQuals}) {
        policies = lappend(policies, rewrite_conjuncts(root, rel, policy));
    }
    entry->securityQuals = policies;
}

}  // namespace snowflake
