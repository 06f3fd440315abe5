// Rewrites conditions for each member of a partitioned table, an inheritance tree or a UNION ALL.
//
// Only the member knows its indexes, and what a column of a UNION ALL stands for. No hook runs
// between a member's getting its copy of the parent's conditions and their first use, but the
// planner does fold that copy. So:
//
// 1. When a member is opened, the parent's conditions are wrapped in _snowflake.member_filter().
// 2. The planner translates the call to the member's columns and folds it. The call's support
//    function answers with the rewritten conditions.
// 3. When the members have been planned, the parent gets its own conditions back.
#include "pg/base/catalog.h"
#include "pg/planner/conditions.h"
#include "pg/planner/old_keys/queries.h"
#include "pg/planner/once.h"
#include "pg/planner/planning.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

// A parent whose conditions are wrapped. The wrapper's second argument is its index in the range
// table.
struct Wrapping {
    const PlannerInfo* root;
    Index parent;
    List* restrictions;  // the parent's own
    RelOptInfo* member;  // the table opened last; a member that is a subquery has no filter on it
};

Wrapping* find_wrapping(const PlannerInfo* root, Index parent) {
    List* wrappings = current_planning(root).wrappings;
    for (int i = list_length(wrappings) - 1; i >= 0; --i) {
        auto* wrapping = static_cast<Wrapping*>(list_nth(wrappings, i));
        if (wrapping->root == root && wrapping->parent == parent) return wrapping;
    }
    return nullptr;
}

// One wrapper for each run of conditions at one security level, which the members' copies keep.
List* wrap(List* restrictions, Index parent) {
    List* wrapped = NIL;
    List* conjuncts = NIL;
    for (int i = 0; i < list_length(restrictions); ++i) {
        auto* restriction = list_nth_node(RestrictInfo, restrictions, i);
        if (restriction->pseudoconstant) {
            wrapped = lappend(wrapped, restriction);
            continue;
        }
        conjuncts = lappend(conjuncts, restriction->clause);
        if (i + 1 < list_length(restrictions)) {
            const auto* next = list_nth_node(RestrictInfo, restrictions, i + 1);
            if (!next->pseudoconstant && next->security_level == restriction->security_level)
                continue;
        }
        Const* number = makeConst(INTERNALOID, -1, InvalidOid, sizeof(Datum),
                                  UInt32GetDatum(parent), false, true);
        RestrictInfo* wrapper = shallow_copy(restriction);
        wrapper->orclause = nullptr;
        wrapper->clause = as_expr(makeFuncExpr(catalog().member_filter, BOOLOID,
                                               list_make2(make_ands_explicit(conjuncts), number),
                                               InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
        wrapped = lappend(wrapped, wrapper);
        conjuncts = NIL;
    }
    return wrapped;
}

// Run-time pruning of a partitioned member of a UNION ALL goes by the conditions of the whole, so
// lend it the member's. They name that member's columns, so they prune no other.
void lend_conditions(RelOptInfo* parent, const RelOptInfo* member) {
    for (auto* restriction : Each<RestrictInfo>{member->baserestrictinfo}) {
        if (bms_is_empty(restriction->clause_relids)) continue;
        parent->baserestrictinfo = lappend(parent->baserestrictinfo, restriction);
    }
}

}  // namespace

void prepare_member(PlannerInfo* root, RelOptInfo* member) {
    const AppendRelInfo* link = root->append_rel_array[member->relid];
    RelOptInfo* parent = root->simple_rel_array[link->parent_relid];
    if (Wrapping* wrapping = find_wrapping(root, parent->relid)) {
        wrapping->member = member;
        return;
    }
    if (!OidIsValid(catalog().member_filter) || !may_execute(catalog().member_filter)) return;
    List* clauses = extract_actual_clauses(parent->baserestrictinfo, false);
    if (mentions_time_call(clauses) || mentions_time_call(link->translated_vars) ||
        (is_foreign(root, member) && mentions_bound_call(clauses))) {
        const Wrapping wrapping{root, parent->relid, parent->baserestrictinfo, member};
        List*& wrappings = current_planning(root).wrappings;
        wrappings = lappend(wrappings, shallow_copy(&wrapping));
        parent->baserestrictinfo = wrap(parent->baserestrictinfo, parent->relid);
    }
}

void finish_members(PlannerInfo* root, RelOptInfo* parent) {
    const Wrapping* wrapping = find_wrapping(root, parent->relid);
    if (wrapping != nullptr) parent->baserestrictinfo = wrapping->restrictions;
    if (wrapping == nullptr || IS_DUMMY_REL(parent)) return;

    double rows = 0;
    for (const auto* link : Each<AppendRelInfo>{root->append_rel_list}) {
        if (link->parent_relid != parent->relid) continue;
        RelOptInfo* member = root->simple_rel_array[link->child_relid];
        if (member == nullptr || IS_DUMMY_REL(member)) continue;
        rows += member->rows;
        if (parent->rtekind == RTE_SUBQUERY && member->part_scheme != nullptr) {
            lend_conditions(parent, member);
        }
    }
    // A member's estimate may have been corrected since the planner added them up.
    parent->rows = clamp_row_est(rows);
    parent->tuples = Max(parent->tuples, parent->rows);
}

SNOWFLAKE_FUNCTION(snowflake_member_support) {
    auto* request = NODE_AS(SupportRequestSimplify, PG_GETARG_POINTER(0));
    if (request == nullptr) PG_RETURN_POINTER(nullptr);
    List* conjuncts = make_ands_implicit(as_expr(linitial(request->fcall->args)));
    const Index parent = DatumGetUInt32(lsecond_node(Const, request->fcall->args)->constvalue);
    if (const Wrapping* wrapping = find_wrapping(request->root, parent)) {
        if (planner_rt_fetch(parent, request->root)->rtekind == RTE_SUBQUERY)
            conjuncts = allow_for_old_keys_in_member(request->root, conjuncts);
        if (rewrites_time_filters())
            conjuncts = rewrite_conjuncts(request->root, wrapping->member, conjuncts);
    }
    // The planner expects a conjunction with a constant false in it to have been reduced.
    PG_RETURN_POINTER(canonicalize_qual(make_ands_explicit(conjuncts), false));
}

// No plan holds this call. The planner may run it for an estimate.
SNOWFLAKE_FUNCTION(snowflake_member_filter) {
    PG_RETURN_DATUM(PG_GETARG_DATUM(0));
}

}  // namespace snowflake
