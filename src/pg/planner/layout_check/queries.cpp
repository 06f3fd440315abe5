#include <initializer_list>

#include "pg/planner/layout_check/queries.h"

#include "pg/base/catalog.h"
#include "pg/base/citus.h"
#include "pg/base/on_reset.h"
#include "pg/base/relation_changes.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/planner/layout_check/statements.h"

namespace snowflake {
namespace {

// A verdict can rest on tables that the plan does not read, or that do not exist yet. Such a plan
// depends on a made-up type, which we say has changed whenever a table, function or domain has.
constexpr uint32 kOtherTables = 0x534E4F57;

void expire_plans() {
    CallSyscacheCallbacks(TYPEOID, kOtherTables);
}

void depend_on_other_tables(PlannerGlobal* plan) {
    static bool watching = false;
    if (!watching) {
        watching = true;
        on_relation_changes([](Datum, Oid) { expire_plans(); });
        for (const SysCacheIdentifier cache : {PROCOID, TYPEOID}) {
            CacheRegisterSyscacheCallback(
                cache,
                [](Datum, int, uint32 hash) {
                    if (hash != kOtherTables) expire_plans();
                },
                0);
        }
    }
    PlanInvalItem* item = makeNode(PlanInvalItem);
    item->cacheId = TYPEOID;
    item->hashValue = kOtherTables;
    plan->invalItems = lappend(plan->invalItems, item);
}

// A stored definition can plan queries: a materialized view its own, and an index or a constraint
// those of the functions that it calls, which read no table. They must not stop a restore, nor the
// upkeep of an index. Autovacuum and parallel workers have no command.
bool is_excused(const Query* query) {
    const CommandTag command = ActivePortal != nullptr ? ActivePortal->commandTag : CMDTAG_UNKNOWN;
    if (query->commandType != CMD_SELECT) return false;
    if (InSecurityRestrictedOperation()) {
        return is_restoring() || command == CMDTAG_UNKNOWN || command == CMDTAG_VACUUM ||
               command == CMDTAG_ANALYZE || command == CMDTAG_REINDEX || command == CMDTAG_CLUSTER;
    }
    return is_restoring() && !reads_tables(query) && command != CMDTAG_UNKNOWN &&
           command != CMDTAG_DO;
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
    if (query->commandType != CMD_INSERT || catalog_was_loaded()) return false;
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

// In a part of a query that Citus has cut up, the trail may end early. The whole has passed.
void QueryCheck::report(Query* query, const Mistake* mistake) {
    if (mistake == nullptr || excused) return;
    if (!OidIsValid(mistake->table) && reads_citus_results(query)) return;
    excused = is_excused(query);
    report_mistake(excused ? WARNING : ERROR, mistake);
    // The function must not keep this plan for other callers.
    on_reset(TopTransactionContext, [](void*) { ResetPlanCache(); });
}

// The findings live in the planner's memory, and must go when that does.
void QueryCheck::begin_late() {
    load_catalog();
    if (!missed_start || has_begun) return;
    has_begun = true;
    loading.is_in_function = false;
    loading.unseen_call = InvalidOid;
    on_reset(
        CurrentMemoryContext, [](void* check) { *static_cast<QueryCheck*>(check) = {}; }, this);
}

CallsMade QueryCheck::check_written(Query* query) {
    const CallsMade made = can_skip_catalog(query) ? CallsMade{} : calls_made(as_node(query));
    missed_start = loading.is_in_function = false;
    reads_folded = made.hidden;
    found = {.first_result = result_count};
    if (made.bare) {
        found.read({query, nullptr});
        report(query, found.verdict(query));
    }
    found.is_folded = true;
    found.guess = !made.spelled;
    return made;
}

void QueryCheck::note_call(const PlannerInfo* root, const FuncExpr* call) {
    if (root == nullptr || root->planner_cxt == nullptr) return check_loading_statement(call);
    // Once the tables are open, the planner folds only copies, and the tables' own definitions.
    if (!reads_folded || call->args == NIL || root->simple_rel_array != nullptr) return;
    begin_late();
    found.read_decoder(level_of(root), call);
    report(root->parse, found.wrong);
}

void QueryCheck::check_folded(PlannerInfo* root) {
    const bool is_top = root->parent_root == nullptr;
    const bool is_last = is_top && root->upper_rels[UPPERREL_FINAL] != NIL;
    if (reads_folded && !(is_top && can_skip_catalog(root->parse))) {
        begin_late();
        // Subqueries are planned as copies, so the outermost query still has those that are to
        // come.
        const PlannerInfo* top = root;
        while (top->parent_root != nullptr) top = top->parent_root;
        if (missed_start && !caught_up && !is_top) found.read(*level_of(top), top->update_colnos);
        caught_up = true;
        const CallsMade made = calls_made(as_node(root->parse));
        if (made.bare || made.spelled || found.made != NIL || result_count > found.first_result)
            found.read(*level_of(root), root->update_colnos);
        report(top->parse, is_last ? found.verdict(root->parse) : found.wrong);
    }
    if (!is_last) return;
    if (found.rests_on_other_tables) depend_on_other_tables(root->glob);
    result_count = found.first_result;  // they are no concern of an enclosing statement
    if (missed_start) *this = {};
}

}  // namespace snowflake
