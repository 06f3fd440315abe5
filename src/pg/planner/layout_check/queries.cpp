#include "pg/planner/layout_check/queries.h"

#include "pg/base/catalog.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/forgotten.h"

namespace snowflake {
namespace {

// A dump can hold a materialized view or an index whose filling plans a query, and must restore.
// The server fills both as restricted operations.
void report(QueryCheck& check, const Query* query, const Mistake* mistake) {
    if (mistake == nullptr || check.warned) return;
    check.warned = InSecurityRestrictedOperation() && query->commandType == CMD_SELECT;
    report_mistake(check.warned ? WARNING : ERROR, *mistake);
}

bool count_calls(Node* node, void* count) {
    if (auto* query = NODE_AS(Query, node))
        return query_tree_walker(query, as_walker(count_calls), count, QTW_IGNORE_JOINALIASES);
    const auto* call = NODE_AS(FuncExpr, node);
    if (call != nullptr && call->funcid >= FirstNormalObjectId) ++*static_cast<int*>(count);
    return expression_tree_walker(node, as_walker(count_calls), count);
}

// Loading the catalog would nearly double a connection's first insert. That can wait while inserts
// call only what their columns' defaults call, with no arguments, which is never a mistake.
bool can_skip_catalog(Query* query) {
    if (catalog_was_loaded() || query->commandType != CMD_INSERT) return false;
    int calls = 0;
    count_calls(as_node(query), &calls);
    Relation table = table_open(rt_fetch(query->resultRelation, query->rtable)->relid, NoLock);
    for (const auto* target : Each<TargetEntry>{query->targetList}) {
        const auto* call = NODE_AS(FuncExpr, target->expr);
        if (call != nullptr && call->funcid >= FirstNormalObjectId && call->args == NIL &&
            !target->resjunk && equal(call, build_column_default(table, target->resno))) {
            --calls;
        }
    }
    table_close(table, NoLock);
    return calls == 0;
}

}  // namespace

void QueryCheck::check_written(Query* query) {
    const CallsMade made = can_skip_catalog(query) ? CallsMade{} : calls_made(query);
    missed_start = false;
    may_inline = made.own;
    if (made.bare) report(*this, query, find_mistake(query));
}

void QueryCheck::note_call(const PlannerInfo* root, const FuncExpr* call) {
    if (root == nullptr || root->planner_cxt == nullptr) return;
    if (call->args != NIL) load_catalog();
    if (call->args == NIL || may_be_bare(call->funcid)) folded_bare_call = true;
}

void QueryCheck::check_folded(PlannerInfo* root) {
    if (!missed_start && !(may_inline && folded_bare_call)) return;
    if (root->parent_root == nullptr && can_skip_catalog(root->parse)) return;
    load_catalog();
    if (missed_start && !caught_up) {
        // Subqueries are planned as copies, so the outermost query still has those that are to
        // come.
        PlannerInfo* top = root;
        while (top->parent_root != nullptr) top = top->parent_root;
        caught_up = true;
        if (top != root) report(*this, top->parse, find_mistake(top, true));
    }
    report(*this, root->parse, find_mistake(root, missed_start));
}

}  // namespace snowflake
