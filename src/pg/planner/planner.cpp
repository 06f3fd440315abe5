// Where the planner enters: a support function on the extension's functions, and four hooks.
//
// In "snowflake_timestamp(id) >= x" the clause belongs to the operator, so the support function
// cannot rewrite it. But it is called while constants are folded, which loads the library and marks
// the statement before its tables are opened.
#include "pg/planner/planner.h"

#include "pg/base/catalog.h"
#include "pg/base/citus.h"
#include "pg/base/on_reset.h"
#include "pg/base/setting.h"
#include "pg/planner/citus.h"
#include "pg/planner/conditions.h"
#include "pg/planner/layout_check/definitions.h"
#include "pg/planner/old_keys/decoders.h"
#include "pg/planner/old_keys/given_bounds.h"
#include "pg/planner/old_keys/queries.h"
#include "pg/planner/paths.h"
#include "pg/planner/planning.h"
#include "pg/planner/replan.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

bool rewrite_time_filters = true;
planner_hook_type next_planner_hook = nullptr;
get_relation_info_hook_type next_relation_hook = nullptr;
set_rel_pathlist_hook_type next_pathlist_hook = nullptr;
create_upper_paths_hook_type next_upper_hook = nullptr;

Planning planning_at_load;  // of a statement that was being planned when the library was loaded
Planning* innermost = &planning_at_load;

// Otherwise there is neither a filter to rewrite nor an old key to allow for.
bool meets_times() {
    return innermost->has_time_calls || has_given_bounds();
}

PlannedStmt* on_planning(Query* query, const char* sql, int options, ParamListInfo parameters) {
    Planning planning;
    const CallsMade made = planning.layouts.check_written(query);
    const auto plan = next_planner_hook != nullptr ? next_planner_hook : standard_planner;
    Planning* const outer = innermost;
    PlannedStmt* volatile planned = nullptr;
    if (outer == &planning_at_load) forget_folded_bounds();
    innermost = &planning;
    PG_TRY();
    const PlannerGlobal* prepared =
        made.any || has_given_bounds() ? prepare_for_citus(planning, query, parameters) : nullptr;
    planned = plan(query, sql, options, parameters);
    if (prepared != nullptr) finish_for_citus(planning, prepared, planned);
    note_seen_plan(planned);
    PG_FINALLY();
    innermost = outer;
    PG_END_TRY();
    return planned;
}

bool is_first_table(const PlannerInfo* root, const RelOptInfo* rel) {
    for (int i = 1; i < root->simple_rel_array_size; ++i) {
        const RelOptInfo* other = root->simple_rel_array[i];
        if (other != nullptr && other != rel && other->rtekind == RTE_RELATION) return false;
    }
    return true;
}

void on_relation(PlannerInfo* root, Oid table, bool is_parent, RelOptInfo* rel) {
    if (next_relation_hook != nullptr) next_relation_hook(root, table, is_parent, rel);
    if (!meets_times()) return;
    const bool is_base = rel->reloptkind == RELOPT_BASEREL;
    if (is_base && innermost->has_time_calls && is_first_table(root, rel))
        innermost->layouts.check_folded(root);  // while it can
    allow_for_old_keys_at_table(root, rel);
    if (!innermost->rewrites_times()) return;
    if (is_base) {
        if (rewrite_time_filters) rewrite_join_tree(root, rel);
    } else if (root->append_rel_array != nullptr && root->append_rel_array[rel->relid] != nullptr) {
        prepare_member(root, rel);
    }
}

void add_paths(PlannerInfo* root, RelOptInfo* rel, const RangeTblEntry* entry) {
    if (entry->inh) finish_members(root, rel);
    if (!rewrite_time_filters || IS_DUMMY_REL(rel)) return;
    if (entry->inh) {
        add_pruning_bounds(root, rel);
    } else if (rel->indexlist != NIL && entry->tablesample == nullptr) {
        add_bounded_paths(root, rel);
        add_ordered_paths(root, rel);
    }
}

// Ours go first, so that other extensions see these paths as they see the planner's own.
void on_paths(PlannerInfo* root, RelOptInfo* rel, Index index, RangeTblEntry* entry) {
    if (meets_times()) allow_for_old_keys_at_paths(root, rel);
    if (innermost->rewrites_times()) add_paths(root, rel, entry);
    if (next_pathlist_hook != nullptr) next_pathlist_hook(root, rel, index, entry);
}

// The final stage is the only hook that every query and subquery reaches, even with no table.
void on_upper_paths(PlannerInfo* root, UpperRelationKind stage, RelOptInfo* input,
                    RelOptInfo* output, void* extra) {
    if (stage == UPPERREL_ORDERED && innermost->rewrites_times() && rewrite_time_filters)
        add_partition_order(root, input, output);
    if (stage == UPPERREL_FINAL) {
        innermost->layouts.check_folded(root);
        if (meets_times()) allow_for_old_keys_at_end(root);
    }
    if (next_upper_hook != nullptr) next_upper_hook(root, stage, input, output, extra);
}

// Prepared statements and PL/pgSQL would otherwise keep plans made under the old value.
void on_setting(bool value, void*) {
    if (value != rewrite_time_filters) ResetPlanCache();
}

}  // namespace

// The lists of the statement that loaded the library live in the planner's memory, and must go when
// that does.
Planning& current_planning(const PlannerInfo* root) {
    if (innermost == &planning_at_load && !innermost->is_watched) {
        on_reset(root->planner_cxt, [](void*) { planning_at_load = {}; });
        innermost->is_watched = true;
        while (root->parent_root != nullptr) root = root->parent_root;
        innermost->is_distributed = uses_citus_table(root->parse);
    }
    return *innermost;
}

bool rewrites_time_filters() {
    return rewrite_time_filters;
}

SNOWFLAKE_FUNCTION(snowflake_decoder_support) {
    const auto* request = NODE_AS(SupportRequestSimplify, PG_GETARG_POINTER(0));
    if (request == nullptr) PG_RETURN_POINTER(nullptr);
    FuncExpr* call = request->fcall;
    if (innermost == &planning_at_load) note_unseen_call(call->funcid);
    innermost->layouts.note_call(request->root, call);
    // An insert should not load the catalog for snowflake_nextval().
    if (request->root == nullptr || request->root->planner_cxt == nullptr || call->args == NIL)
        PG_RETURN_POINTER(nullptr);
    load_catalog();
    if (as_time_call(call) != nullptr || is_bound_function(call->funcid))
        current_planning(request->root).has_time_calls = true;
    PG_RETURN_POINTER(without_false_times(request->root, call));
}

void planner_init() {
    DefineCustomBoolVariable(
        new_setting("snowflake.rewrite_time_filters"),
        "Lets filters and sorts on snowflake_timestamp() use the ID's indexes.", nullptr,
        &rewrite_time_filters, true, PGC_USERSET, GUC_EXPLAIN | kDefinableInParallel, nullptr,
        on_setting, nullptr);
    next_planner_hook = planner_hook;
    planner_hook = on_planning;
    next_relation_hook = get_relation_info_hook;
    get_relation_info_hook = on_relation;
    next_pathlist_hook = set_rel_pathlist_hook;
    set_rel_pathlist_hook = on_paths;
    next_upper_hook = create_upper_paths_hook;
    create_upper_paths_hook = on_upper_paths;
    definitions_init();
    replan_init();
}

}  // namespace snowflake
