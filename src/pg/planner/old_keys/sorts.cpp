#include "pg/planner/old_keys/sorts.h"

#include "pg/planner/expressions.h"
#include "pg/planner/old_keys/comparisons.h"
#include "pg/planner/old_keys/decoders.h"
#include "pg/planner/planning.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

// A copy of a wrapped time that is not NULL for old keys; null if the key is no such thing.
Expr* with_times_for_all(Expr* key) {
    if (as_wrapped(key, hides_old_keys) == nullptr) return nullptr;
    key = as_expr(copyObjectImpl(key));
    lthird(as_wrapped(key, hides_old_keys)->call->args) = id_constant(kNoFloor);
    return key;
}

// The query may show the time too, so the sort gets a hidden column of its own.
void sort_by(PlannerInfo* root, SortGroupClause* sort, Expr* key) {
    List* targets = list_copy(root->processed_tlist);
    TargetEntry* hidden =
        makeTargetEntry(key, static_cast<AttrNumber>(list_length(targets) + 1), nullptr, true);
    sort->tleSortGroupRef = assignSortGroupRef(hidden, targets);
    root->parse->targetList = root->processed_tlist = lappend(targets, hidden);
}

bool sorts_downwards(const SortGroupClause* sort) {
    bool is_reversed = false;
    get_equality_op_for_ordering_op(sort->sortop, &is_reversed);
    return is_reversed;
}

// The wrapped time of a key that the query groups by, if Citus is to write the query out. A hidden
// copy of that would not be valid SQL.
const WrappedTime* grouped_time(const PlannerInfo* root, const SortGroupClause* sort, Expr* key) {
    if (!current_planning(root).is_distributed ||
        !get_sortgroupref_clause_noerr(sort->tleSortGroupRef, root->parse->groupClause))
        return nullptr;
    const auto* var = NODE_AS(Var, key);
    List* groups =
        var != nullptr ? grouped_expressions(rt_fetch(var->varno, root->parse->rtable)) : NIL;
    return as_wrapped(groups != NIL ? as_expr(list_nth(groups, var->varattno - 1)) : key,
                      hides_old_keys);
}

// DISTINCT must go by the value that is shown, and its sort by the same.
bool change_sorts(PlannerInfo* root, List* sorts) {
    bool changed = false;
    for (auto* sort : Each<SortGroupClause>{sorts}) {
        if (get_sortgroupref_clause_noerr(sort->tleSortGroupRef, root->parse->distinctClause))
            continue;
        Expr* key = get_sortgroupclause_tle(sort, root->processed_tlist)->expr;
        if (const WrappedTime* time = grouped_time(root, sort, key)) {
            sort->nulls_first = sorts_downwards(sort) == time->falls;
        } else if (Expr* dated = with_times_for_all(key)) {
            sort_by(root, sort, dated);
            changed = true;
        } else if (is_passed_time(key) && old_keys_behind_null(level_of(root), key)) {
            sort->nulls_first = !sorts_downwards(sort);
            changed = true;
        }
    }
    return changed;
}

// An argument that is only sorted by can be changed in place.
bool change_aggregates(Node* node, void*) {
    if (node == nullptr) return false;
    const auto* aggregate = NODE_AS(Aggref, node);
    for (auto* argument : Each<TargetEntry>{aggregate != nullptr ? aggregate->args : NIL}) {
        if (Expr* dated = argument->resjunk ? with_times_for_all(argument->expr) : nullptr)
            argument->expr = dated;
    }
    return expression_tree_walker(node, as_walker(change_aggregates), nullptr);
}

}  // namespace

bool sort_old_keys_first(PlannerInfo* root) {
    const Query* query = root->parse;
    if (query->setOperations != nullptr || query->groupingSets != NIL) return false;
    for (const auto* window : Each<WindowClause>{query->windowClause}) {
        change_sorts(root, window->orderClause);
    }
    return change_sorts(root, query->sortClause);
}

void sort_old_keys_first_in_aggregates(void* expression) {
    change_aggregates(as_node(expression), nullptr);
}

}  // namespace snowflake
