#include "pg/planner/old_keys/comparisons.h"

#include "pg/base/catalog.h"
#include "pg/planner/comparison.h"
#include "pg/planner/expressions.h"
#include "pg/planner/old_keys/bound_times.h"
#include "pg/planner/points.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

// A comparison is settled exactly when its opposite is. A row's is if its first pair cannot tie.
int settling_strategy(Comparison comparison, Oid type, bool time_is_left) {
    if (comparison.first_of_row) {
        return strategy_of(comparison, type, time_is_left) != InvalidStrategy
                   ? BTEqualStrategyNumber
                   : InvalidStrategy;
    }
    const int strategy = strategy_of(comparison, type, time_is_left);
    if (strategy != InvalidStrategy && !comparison.all) return strategy;
    comparison.operation = get_negator(comparison.operation);
    return strategy_of(comparison, type, time_is_left);
}

// Null if there is no telling.
Expr* settled_by_filter(const OldKeys& keys, const Comparison& comparison, const WrappedTime& time,
                        bool time_is_left) {
    const Oid type = exprType(as_node(comparison.side(time_is_left)));
    Expr* value = comparison.side(!time_is_left);
    const int strategy = settling_strategy(comparison, type, time_is_left);
    if (strategy == InvalidStrategy || !can_compare(type, strategy, exprType(as_node(value))))
        return nullptr;
    if (time.wrappers == NIL && exprType(as_node(value)) == TIMESTAMPTZOID)
        return settled_by_time(keys, value);
    List* arguments = list_make3(time_constant(keys.older_than),
                                 text_constant(kComparisonNames[strategy]), value);
    return call_of(catalog().is_filter_settled, BOOLOID, list_concat(arguments, time.wrappers));
}

Expr* floor_unless(Expr* settled, int64_t floor) {
    return either(settled, id_constant(kNoFloor), id_constant(floor));
}

struct Replacement {
    Expr* old_part;
    Expr* new_part;
};

Node* replace_part(Node* node, void* context) {
    const auto* replacement = static_cast<Replacement*>(context);
    if (node == as_node(replacement->old_part)) return as_node(replacement->new_part);
    return expression_tree_mutator(node, as_mutator(replace_part), context);
}

// The times that grouping sets make NULL in their totals, which they do only to what they find
// unchanged. None if they also go by another use of a time, which must change alike everywhere.
List* rolled_up_times(const PlannerInfo* root) {
    if (root->parse->groupingSets == NIL) return NIL;
    List* keys = get_sortgrouplist_exprs(root->parse->groupClause, root->processed_tlist);
    List* times = NIL;
    for (Expr* key : Each<Expr>{keys}) {
        if (!mentions_time_call(key)) continue;
        if (as_wrapped(key, hides_old_keys) == nullptr) return NIL;
        times = lappend(times, key);
    }
    return times;
}

bool contains_any(Node* node, void* parts) {
    return node != nullptr && (list_member(static_cast<List*>(parts), node) ||
                               expression_tree_walker(node, as_walker(contains_any), parts));
}

struct Settler {
    PlannerInfo* root;
    const Level* level;
    bool decoded_elsewhere;
    const Node* conjunct;  // for which false is as good as NULL
    const Node* clause = nullptr;
    List* rolled_up = NIL;

    // "time > value" is settled as true only by an infinite value. Most are plainly not, and then
    // the floor can be a constant.
    bool is_never_true(const Comparison& comparison, bool is_left, void* value) const {
        const int strategy =
            strategy_of(comparison, exprType(as_node(comparison.side(is_left))), is_left);
        return clause == conjunct &&
               (strategy == BTGreaterStrategyNumber || strategy == BTGreaterEqualStrategyNumber) &&
               is_surely_finite(value);
    }

    // The call may be shared with another place in the query, so it is replaced and not changed.
    static void replace(const Comparison& comparison, bool is_left, Replacement replacement) {
        comparison.set_side(is_left, replace_part(as_node(comparison.side(is_left)), &replacement));
    }

    void in_decoded(const Comparison& comparison, bool is_left) const {
        const WrappedTime* time = as_wrapped(comparison.side(is_left), hides_old_keys);
        if (time == nullptr || contains_any(as_node(comparison.side(is_left)), rolled_up) ||
            (!time->falls && is_never_true(comparison, is_left, comparison.side(!is_left))))
            return;
        List* arguments = list_copy(time->call->args);
        const std::optional<OldKeys> keys = old_keys_in(level, linitial(arguments));
        Expr* settled = keys ? settled_by_filter(*keys, comparison, *time, is_left) : nullptr;
        if (settled == nullptr) return;
        lthird(arguments) = floor_unless(settled, keys->last + 1);
        replace(comparison, is_left,
                {time->time, call_of(catalog().key_time, TIMESTAMPTZOID, arguments)});
    }

    // Any time before the activation can stand in for the NULL.
    void in_passed(const Comparison& comparison, bool is_left) const {
        const WrappedTime* time = as_wrapped(comparison.side(is_left), is_passed_time);
        if (time == nullptr ||
            (!time->falls && is_never_true(comparison, is_left, comparison.side(!is_left))))
            return;
        const std::optional<OldKeys> keys = old_keys_behind_null(level, time->time);
        Expr* settled = keys ? settled_by_filter(*keys, comparison, *time, is_left) : nullptr;
        if (settled == nullptr) return;
        CoalesceExpr* known = makeNode(CoalesceExpr);
        known->coalescetype = TIMESTAMPTZOID;
        known->args = list_make2(time->time, either(settled, time_constant(0), nullptr));
        known->location = -1;
        replace(comparison, is_left, {time->time, as_expr(known)});
    }

    void in_key(const Comparison& comparison, bool is_left) const {
        Expr* id = comparison.side(is_left);
        if (exprType(as_node(id)) != INT8OID || IsA(id, Const)) return;
        const int strategy = strategy_of(comparison, INT8OID, is_left);
        if (strategy == InvalidStrategy || strategy == BTEqualStrategyNumber) return;
        const std::optional<OldKeys> keys = old_keys_in(level, id);
        Expr* settled =
            keys ? settled_by_bound(root, level, *keys, comparison.side(!is_left)) : nullptr;
        if (settled == nullptr) return;
        const FuncExpr* bound = as_bound_call(comparison.side(!is_left));
        const bool never =
            bound != nullptr && is_never_true(comparison, is_left, linitial(bound->args));
        Expr* floor = never ? id_constant(keys->last + 1) : floor_unless(settled, keys->last + 1);
        comparison.set_side(is_left,
                            call_of(catalog().key_or_null, INT8OID, list_make2(id, floor)));
    }
};

bool settle(Node* node, void* context);

// A test that is hashed must keep each side to itself.
bool settle_in_plan(SubPlan* plan, Settler settler) {
    settle(as_node(plan->args), &settler);
    Level testing = *settler.level;
    testing.tested_plan = plan;
    settler.level = &testing;
    return !plan->useHashTable && settle(plan->testexpr, &settler);
}

bool settle(Node* node, void* context) {
    if (node == nullptr) return false;
    if (auto* plan = NODE_AS(SubPlan, node))
        return settle_in_plan(plan, *static_cast<Settler*>(context));
    Settler within = *static_cast<Settler*>(context);
    if (IsA(node, Aggref)) within.rolled_up = NIL;
    expression_tree_walker(node, as_walker(settle), &within);
    const std::optional<Comparison> comparison = as_comparison(node);
    if (!comparison) return false;
    auto* settler = static_cast<Settler*>(context);
    settler->clause = node;
    for (const bool is_left : {true, false}) {
        settler->in_decoded(*comparison, is_left);
        settler->in_key(*comparison, is_left);
        if (settler->decoded_elsewhere) settler->in_passed(*comparison, is_left);
    }
    return false;
}

}  // namespace

void settle_comparisons(PlannerInfo* root, void* expression, bool decoded_elsewhere) {
    Settler settler{root, level_of(root), decoded_elsewhere, nullptr};
    settler.rolled_up = rolled_up_times(root);
    settle(as_node(expression), &settler);
}

// An equality is never settled as true, and left as it is it can still be hashed.
void settle_conjunct(PlannerInfo* root, Expr* clause, bool decoded_elsewhere) {
    Settler settler{root, level_of(root), decoded_elsewhere, as_node(clause)};
    const std::optional<Comparison> comparison = as_comparison(clause);
    if (comparison && !comparison->all && get_oprrest(comparison->operation) == F_EQSEL) {
        expression_tree_walker(as_node(clause), as_walker(settle), &settler);
    } else {
        settle(as_node(clause), &settler);
    }
}

bool is_passed_time(Expr* time) {
    return (IsA(time, Var) || IsA(time, Aggref)) && exprType(as_node(time)) == TIMESTAMPTZOID;
}

bool hides_old_keys(Expr* time) {
    const FuncExpr* call = as_time_call(time);
    return call != nullptr && may_hide_time(call) && IsA(lthird(call->args), Const);
}

}  // namespace snowflake
