#include "pg/planner/old_keys/bound_times.h"

#include "pg/base/catalog.h"
#include "pg/planner/expressions.h"
#include "pg/planner/filters.h"
#include "pg/planner/old_keys/functions.h"
#include "pg/planner/old_keys/given_bounds.h"
#include "pg/planner/once.h"
#include "pg/planner/planning.h"

namespace snowflake {
namespace {

Expr* truth(bool value) {
    return as_expr(makeBoolConst(value, false));
}

// The numbers in a constant: itself, the elements of an array, or the ends of a range.
List* numbers_in(Const* constant) {
    if (constant->constisnull) return NIL;
    if (constant->consttype == INT8OID) return list_make1(constant);
    if (constant->consttype == INT8ARRAYOID) return elements_of(constant);
    if (constant->consttype != INT8RANGEOID) return NIL;
    RangeBound ends[2];
    bool is_empty = false;
    range_deserialize(lookup_type_cache(INT8RANGEOID, TYPECACHE_RANGE_INFO),
                      DatumGetRangeTypeP(constant->constvalue), &ends[0], &ends[1], &is_empty);
    List* numbers = NIL;
    for (const RangeBound& end : ends) {
        if (!is_empty && !end.infinite)
            numbers = lappend(numbers, id_constant(DatumGetInt64(end.val)));
    }
    return numbers;
}

// PL/pgSQL evaluates such a query as an expression, with no plan to hold a subquery.
bool is_bare_expression(const PlannerInfo* root) {
    const List* entries = root->parse->rtable;
    return list_length(entries) == 1 &&
           linitial_node(RangeTblEntry, entries)->rtekind == RTE_RESULT;
}

// Each method answers as settled_by_bound() does.
struct Search {
    PlannerInfo* root;
    const Level* level;
    const OldKeys& keys;

    Expr* in_constant(Const* constant) const {
        if (constant == nullptr) return nullptr;
        Expr* settled = nullptr;
        for (auto* number : Each<Const>{numbers_in(constant)}) {
            if (number->constisnull) continue;
            const int64_t id = DatumGetInt64(number->constvalue);
            const bool is_written = constant->location >= 0;
            std::optional<TimestampTz> time = is_written ? std::nullopt : time_of_folded_bound(id);
            if (!time && id > keys.last) time = time_of_recent_bound(id);
            if (time && !is_settled(keys.older_than, *time)) return truth(false);
            if (time) settled = truth(true);
        }
        return settled;
    }

    // An open end of a range, like a NULL in least(), asks nothing.
    Expr* in_all(List* values) const {
        List* tests = NIL;
        for (Expr* value : Each<Expr>{values}) {
            if (Expr* settled = in_value(value))
                tests = lappend(tests, either(null_test(value), truth(true), settled));
        }
        return tests != NIL ? make_ands_explicit(tests) : nullptr;
    }

    // "coalesce($1, snowflake_max_id(now()))" is a bound only when it has no cursor to go by.
    Expr* in_first(List* values) const {
        Expr* first = in_value(as_expr(linitial(values)));
        if (list_length(values) == 1) return first;
        Expr* rest = in_first(list_copy_tail(values, 1));
        if (first == nullptr && rest == nullptr) return nullptr;
        return either(null_test(linitial(values)), rest != nullptr ? rest : truth(true),
                      first != nullptr ? first : truth(true));
    }

    Expr* in_case(const CaseExpr* choice) const {
        bool has_bound = false;
        const auto settle = [&](Expr*& result) {
            Expr* settled = in_value(result);
            has_bound = has_bound || settled != nullptr;
            result = settled != nullptr ? settled : truth(true);
        };
        auto* tests = static_cast<CaseExpr*>(copyObjectImpl(choice));
        tests->casetype = BOOLOID;
        for (auto* arm : Each<CaseWhen>{tests->args}) settle(arm->result);
        settle(tests->defresult);
        return has_bound ? as_expr(tests) : nullptr;
    }

    // A value that the client gives, or a function's variable.
    Expr* in_parameter(Param* parameter) const {
        if (parameter->paramkind != PARAM_EXTERN || parameter->paramtype != INT8OID ||
            !has_given_bounds())
            return nullptr;
        Expr* time = call_of(catalog().bound_time, TIMESTAMPTZOID, list_make1(parameter));
        Expr* is_key = compare_id(as_expr(parameter), kUpper, id_constant(keys.last));
        Expr* settled = make_orclause(list_make2(is_key, settled_by_time(keys, time)));
        // Once, so that parallel workers, which have given no bounds, are told the answer. A query
        // cannot take a new subquery while one of its own is being planned.
        const bool takes_subquery = root->plan_params == NIL && !is_bare_expression(root) &&
                                    !current_planning(root).is_distributed;
        return takes_subquery ? evaluated_once(root, settled) : settled;
    }

    // A call's time is out of reach from here, as in a subquery.
    Expr* in_source(Node* source) const {
        if (as_bound_call(source) != nullptr) return truth(false);
        auto* parameter = NODE_AS(Param, source);
        return parameter != nullptr ? in_parameter(parameter) : in_constant(NODE_AS(Const, source));
    }

    // There is no telling which of its sources a value has come from. So if one of them leaves the
    // comparison open, the value's size decides: it may be a later bound, or an old key itself.
    Expr* in_sources(Expr* value) const {
        List* tests = NIL;
        bool may_be_key = false;
        for (const auto* source : Each<Source>{sources_of(level, value)}) {
            Expr* test = in_source(source->value);
            may_be_key = may_be_key || test == nullptr || !IsA(test, Const);
            if (test != nullptr) tests = list_append_unique(tests, test);
        }
        if (tests == NIL) return nullptr;
        Expr* settled = canonicalize_qual(make_ands_explicit(tests), false);
        if (exprType(as_node(value)) != INT8OID) return settled;
        List* reasons =
            list_make2(settled, compare_id(value, kLower, id_constant(keys.settling_bound)));
        if (may_be_key)
            reasons = lappend(reasons, compare_id(value, kUpper, id_constant(keys.last)));
        return canonicalize_qual(make_orclause(reasons), false);
    }

    Expr* in_value(Expr* value) const {
        check_stack_depth();
        if (const FuncExpr* call = as_bound_call(value))
            return settled_by_time(keys, as_expr(linitial(call->args)));
        if (IsA(value, Const)) return in_constant(castNode(Const, value));
        auto* parameter = NODE_AS(Param, value);
        if (parameter != nullptr && parameter->paramkind == PARAM_EXTERN)
            return in_parameter(parameter);
        if (const auto* choice = NODE_AS(CaseExpr, value)) return in_case(choice);
        if (const auto* array = NODE_AS(ArrayExpr, value)) return in_all(array->elements);
        if (const auto* extreme = NODE_AS(MinMaxExpr, value)) return in_all(extreme->args);
        if (const auto* first = NODE_AS(CoalesceExpr, value)) return in_first(first->args);
        const auto* range = NODE_AS(FuncExpr, value);
        if (range != nullptr && range->funcresulttype == INT8RANGEOID &&
            range->funcid < FirstNormalObjectId)
            return in_all(range->args);
        return in_sources(value);
    }
};

}  // namespace

const FuncExpr* as_bound_call(void* node) {
    const auto* call = NODE_AS(FuncExpr, node);
    for (int i = 0; call != nullptr && i < 2; ++i) {
        if (call->funcid == catalog().min_id[i] || call->funcid == catalog().max_id[i]) return call;
    }
    return nullptr;
}

Expr* settled_by_time(const OldKeys& keys, Expr* time) {
    if (const Const* known = known_value(time))
        return truth(is_settled(keys.older_than, DatumGetTimestampTz(known->constvalue)));
    return call_of(catalog().is_settled, BOOLOID, list_make2(time_constant(keys.older_than), time));
}

Expr* settled_by_bound(PlannerInfo* root, const Level* level, const OldKeys& keys, Expr* value) {
    return Search{root, level, keys}.in_value(value);
}

}  // namespace snowflake
