#include <initializer_list>

#include "pg/planner/filters.h"

#include "pg/base/catalog.h"
#include "pg/planner/comparison.h"
#include "pg/planner/expressions.h"
#include "pg/planner/points.h"

namespace snowflake {
namespace {

// Whether the relation is a partitioned or inherited table, or a part of one. These always get
// bounds, to prune by.
bool is_in_table_tree(const Scope& scope) {
    PlannerInfo* root = scope.root;
    if (planner_rt_fetch(scope.rel->relid, root)->inh) return true;
    return scope.rel->reloptkind != RELOPT_BASEREL &&
           OidIsValid(root->append_rel_array[scope.rel->relid]->parent_reloid);
}

// A B-tree that starts with this very expression serves the filter as it is written, and has
// statistics for it. Not so under row-level security, which keeps a decoder out of index
// conditions.
bool has_own_index(const Scope& scope, Expr* time) {
    if (scope.root->qual_security_level > 0 || is_in_table_tree(scope)) return false;
    for (auto* index : Each<IndexOptInfo>{scope.rel->indexlist}) {
        if (index->sortopfamily != nullptr && index->indpred == NIL &&
            match_index_to_operand(as_node(time), 0, index)) {
            return true;
        }
    }
    return false;
}

bool may_bound_by(const Scope& scope, const Filter& filter) {
    Node* inputs = filter.time.wrappers == NIL
                       ? as_node(filter.value)
                       : as_node(lcons(filter.value, list_copy(filter.time.wrappers)));
    if (!is_repeatable(inputs)) return false;
    if (!contain_var_clause(inputs)) return true;
    if (scope.joins == Joins::kNone) return false;
    if (scope.joins == Joins::kRanges &&
        (!filter.is_plain() || filter.loose || filter.strategy == BTEqualStrategyNumber ||
         as_time_call(filter.value) != nullptr)) {
        return false;
    }
    return !bms_overlap(scope.rel->relids, pull_varnos(scope.root, inputs));
}

// The rewritten query must neither get round a REVOKE nor fail because of one.
bool may_call(std::initializer_list<Oid> functions) {
    for (const Oid function : functions) {
        if (!OidIsValid(function) || !may_execute(function)) return false;
    }
    return true;
}

bool may_call_functions(const Filter& filter) {
    const Catalog& known = catalog();
    if (!may_call({filter.time.call->funcid, known.upper_bound[0]})) return false;
    if (!filter.is_plain())
        return may_call({known.first_id, known.last_id, known.is_exact, known.recheck});
    return may_call({known.lower_bound[filter.time_type], known.upper_bound[filter.time_type]}) &&
           (!filter.loose || may_call({known.recheck}));
}

int time_type_of(Oid type) {
    const Oid* found = std::find(kTimeTypes, kTimeTypes + kTimeTypeCount, type);
    return found != kTimeTypes + kTimeTypeCount ? static_cast<int>(found - kTimeTypes) : -1;
}

bool has_constant_bounds(const Filter& filter, Expr* clause) {
    if (known_value(filter.layout) == nullptr || known_value(filter.value) == nullptr) return false;
    if (filter.is_plain()) return filter.time_type == 0;
    for (Node* argument : Each<Node>{filter.time.wrappers}) {
        if (known_value(argument) == nullptr) return false;
    }
    return !contain_mutable_functions(as_node(clause));
}

// Keyset paging's (time, id) < (t, i) is one range of IDs. With constants, it needs no recheck.
std::optional<int64_t> tie_of(const Filter& filter, const RowCompareExpr* rows, bool time_is_left) {
    if (!filter.constant || !filter.is_plain() || list_length(rows->largs) != 2 ||
        !equal(lsecond(time_is_left ? rows->largs : rows->rargs), filter.id)) {
        return std::nullopt;
    }
    const Const* other = known_value(lsecond(time_is_left ? rows->rargs : rows->largs));
    const int strategy = get_op_opfamily_strategy(lsecond_oid(rows->opnos), INTEGER_BTREE_FAM_OID);
    if (other == nullptr || strategy == InvalidStrategy || other->consttype == INT2OID)
        return std::nullopt;
    const int64_t id = other->consttype == INT8OID ? DatumGetInt64(other->constvalue)
                                                   : DatumGetInt32(other->constvalue);
    if (id < 0 || id == INT64_MAX) return std::nullopt;
    if (strategy != BTLessStrategyNumber && strategy != BTGreaterStrategyNumber) return id;
    return filter.strategy == BTLessEqualStrategyNumber ? id - 1 : id + 1;
}

Filter* match(const Scope& scope, Expr* clause, const Comparison& comparison, bool time_is_left) {
    Expr* side = comparison.side(time_is_left);
    Expr* value = comparison.side(!time_is_left);
    const WrappedTime* time = as_wrapped_time(side, scope.rel);
    if (time == nullptr) return nullptr;
    const Oid type = exprType(as_node(side));
    const Oid value_type = exprType(as_node(value));
    const int strategy = strategy_of(comparison, type, time_is_left);
    if (strategy == InvalidStrategy || !can_compare(type, strategy, value_type)) return nullptr;
    Filter filter{as_expr(linitial(time->call->args)),
                  layout_of_call(time->call),
                  value,
                  strategy,
                  comparison.first_of_row || comparison.any || may_hide_time(time->call) ||
                      (strategy == kWithinStrategy && type_is_multirange(value_type)),
                  *time,
                  time->wrappers == NIL ? time_type_of(value_type) : -1};
    if (!is_fixed(filter.layout) || !may_bound_by(scope, filter) || has_own_index(scope, side) ||
        !may_call_functions(filter)) {
        return nullptr;
    }
    filter.constant = has_constant_bounds(filter, clause);
    const auto* rows = NODE_AS(RowCompareExpr, clause);
    if (rows != nullptr && !may_hide_time(time->call)) {
        filter.tie = tie_of(filter, rows, time_is_left);
        filter.loose = !filter.tie;
    }
    return shallow_copy(&filter);
}

}  // namespace

const Filter* as_filter(const Scope& scope, Expr* clause) {
    const std::optional<Comparison> comparison = as_comparison(clause);
    if (!comparison || comparison->all) return nullptr;
    const Filter* filter = match(scope, clause, *comparison, true);
    return filter != nullptr ? filter : match(scope, clause, *comparison, false);
}

bool is_fixed(void* expression) {
    return !contain_var_clause(as_node(expression)) && is_repeatable(expression);
}

bool is_repeatable(void* clause) {
    return !contain_volatile_functions(as_node(clause)) && !contain_subplans(as_node(clause));
}

}  // namespace snowflake
