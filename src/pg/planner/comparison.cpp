#include "pg/planner/comparison.h"

#include "pg/planner/points.h"

namespace snowflake {

std::optional<Comparison> as_comparison(void* clause) {
    const auto* single = NODE_AS(OpExpr, clause);
    if (single != nullptr && single->opresulttype == BOOLOID && list_length(single->args) == 2)
        return {{list_head(single->args), list_second_cell(single->args), single->opno}};
    if (const auto* rows = NODE_AS(RowCompareExpr, clause))
        return {{list_head(rows->largs), list_head(rows->rargs), linitial_oid(rows->opnos), true}};
    const auto* array = NODE_AS(ScalarArrayOpExpr, clause);
    if (array == nullptr) return std::nullopt;
    return {{list_head(array->args), list_second_cell(array->args), array->opno, false,
             array->useOr, !array->useOr}};
}

int strategy_of(const Comparison& comparison, Oid type, bool time_is_left) {
    const TypeCacheEntry* sorting = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);
    int strategy = get_op_opfamily_strategy(comparison.operation, sorting->btree_opf);
    if (strategy == InvalidStrategy) {
        const Oid function = get_opcode(comparison.operation);
        const bool within = time_is_left ? function == F_ELEM_CONTAINED_BY_RANGE ||
                                               function == F_ELEM_CONTAINED_BY_MULTIRANGE
                                         : function == F_RANGE_CONTAINS_ELEM ||
                                               function == F_MULTIRANGE_CONTAINS_ELEM;
        return within ? kWithinStrategy : InvalidStrategy;
    }
    // (a, b) < (x, y) says of its first pair only that a <= x.
    if (comparison.first_of_row && strategy == BTLessStrategyNumber) ++strategy;
    if (comparison.first_of_row && strategy == BTGreaterStrategyNumber) --strategy;
    return time_is_left ? strategy : BTMaxStrategyNumber + 1 - strategy;
}

}  // namespace snowflake
