#include "pg/planner/rewrite.h"

#include "pg/base/catalog.h"
#include "pg/planner/expressions.h"
#include "pg/planner/filter_bounds.h"
#include "pg/planner/once.h"

namespace snowflake {
namespace {

// A longer IN list gets one range around all its values.
constexpr int kMostListed = 100;

// What becomes of the conjuncts in an arm of an OR that are not filters.
enum class Others : uint8_t {
    kKept,
    // Those on other relations, and other uses of the time, are left out. The OR then stands beside
    // the written one, and gives a later relation's turn nothing to rewrite a second time.
    kOwn,
};

struct Disjunction : Bounds {
    bool left_out = false;
};

// The elements of an array that is spelled out, as expressions; NIL if it is not, or is long.
List* listed_elements(Node* array) {
    if (const auto* written = NODE_AS(ArrayExpr, array)) {
        const bool suits = !written->multidims && list_length(written->elements) <= kMostListed;
        return suits ? written->elements : NIL;
    }
    const Const* constant = known_value(array);
    if (constant == nullptr) return NIL;
    ArrayType* values = DatumGetArrayTypeP(constant->constvalue);
    if (ArrayGetNItems(ARR_NDIM(values), ARR_DIMS(values)) > kMostListed) return NIL;
    return elements_of(constant);
}

// The arms of an OR, or of the OR that "time IN (a, b)" stands for; NIL for any other clause.
List* arms_of(const Scope& scope, Expr* clause) {
    if (is_orclause(clause)) return castNode(BoolExpr, clause)->args;
    const auto* any = NODE_AS(ScalarArrayOpExpr, clause);
    if (any == nullptr || as_filter(scope, clause) == nullptr) return NIL;
    List* arms = NIL;
    for (Expr* element : Each<Expr>{listed_elements(as_node(lsecond(any->args)))}) {
        Expr* arm = make_opclause(any->opno, BOOLOID, false, as_expr(linitial(any->args)), element,
                                  InvalidOid, any->inputcollid);
        set_opfuncid(castNode(OpExpr, arm));
        arms = lappend(arms, arm);
    }
    return arms;
}

bool is_own(const Scope& scope, Expr* clause) {
    return !mentions_time_call(clause) &&
           (scope.joins == Joins::kAll ||
            bms_is_subset(pull_varnos(scope.root, as_node(clause)), scope.rel->relids));
}

// The constant of "id >= constant" or "id <= constant"; null for any other clause.
Const* constant_bound(Expr* bound) {
    const auto* comparison = NODE_AS(OpExpr, bound);
    const bool is_bound = comparison != nullptr &&
                          (comparison->opfuncid == F_INT8GE || comparison->opfuncid == F_INT8LE);
    return is_bound ? NODE_AS(Const, lsecond(comparison->args)) : nullptr;
}

// Makes the constant bound `earlier` as tight as `later`, if both are on the same end of a column.
bool tighten(Expr* earlier, Expr* later) {
    Const* kept = constant_bound(earlier);
    const Const* other = constant_bound(later);
    if (kept == nullptr || other == nullptr) return false;
    const auto* first = castNode(OpExpr, earlier);
    const auto* second = castNode(OpExpr, later);
    if (first->opno != second->opno || !equal(linitial(first->args), linitial(second->args)))
        return false;
    const bool is_higher = DatumGetInt64(other->constvalue) > DatumGetInt64(kept->constvalue);
    if (is_higher == (first->opfuncid == F_INT8GE)) kept->constvalue = other->constvalue;
    return true;
}

Disjunction bounds_of_arms(const Scope& scope, List* arms, Others others);

// A list of conjuncts in the making. Bounds take their filter's place in it, since a later conjunct
// may fail on rows that the filter keeps from it.
struct Conjunction {
    const Scope& scope;
    List* conjuncts = NIL;
    List* added = NIL;         // those of the conjuncts that are new
    List* from_filters = NIL;  // those of the new ones that are a single filter's bounds
    List* columns = NIL;       // of Ends
    int filters_left = kMostFilters;

    void keep(Expr* clause) { conjuncts = lappend(conjuncts, clause); }

    void add(Expr* clause) {
        added = lappend(added, clause);
        keep(clause);
    }

    void add_bound(Expr* bound) {
        for (Expr* earlier : Each<Expr>{from_filters}) {
            if (tighten(earlier, bound) || equal(earlier, bound)) return;
        }
        from_filters = lappend(from_filters, bound);
        add(bound);
    }

    void note_ends(const Ends& ends) {
        for (auto* column : Each<Ends>{columns}) {
            if (!equal(column->id, ends.id) || !equal(column->layout, ends.layout)) continue;
            column->lower = column->lower || ends.lower;
            column->upper = column->upper || ends.upper;
            return;
        }
        columns = lappend(columns, shallow_copy(&ends));
    }

    Disjunction add_filter(const Filter& filter) {
        if (!filter.constant && filters_left-- <= 0) return {};
        const Bounds bounds = bounds_of(filter);
        // The plan may no longer call the decoder, but must not outlive a REVOKE of it.
        record_plan_function_dependency(scope.root, filter.time.call->funcid);
        for (Expr* bound : Each<Expr>{bounds.conjuncts}) add_bound(bound);
        note_ends(ends_of(filter));
        return {bounds};
    }

    Disjunction add_disjunction(const Disjunction& bounds) {
        if (bounds.conjuncts != NIL) --filters_left;
        for (Expr* bound : Each<Expr>{bounds.conjuncts}) add(bound);
        return bounds;
    }

    // Adds the bounds of a clause, and returns them. `arms_to_bounds` does so for an OR.
    template <typename ArmsToBounds>
    Disjunction add_bounds_of(Expr* clause, ArmsToBounds arms_to_bounds) {
        if (List* arms = filters_left > 0 ? arms_of(scope, clause) : NIL)
            return add_disjunction(arms_to_bounds(arms));
        const Filter* filter = as_filter(scope, clause);
        return filter != nullptr ? add_filter(*filter) : Disjunction{};
    }

    // A partition has its parent's bounds among its written conjuncts already.
    List* finish(List* written) {
        for (const auto* column : Each<Ends>{columns}) {
            if (Expr* guard = guard_clause(*column)) add_bound(guard);
        }
        for (Expr* bound : Each<Expr>{added}) {
            if (list_member(written, bound) && is_repeatable(bound))
                conjuncts = list_delete_ptr(conjuncts, bound);
        }
        return conjuncts;
    }
};

Disjunction bounds_of_arms(const Scope& scope, List* arms, Others others) {
    check_stack_depth();
    Disjunction whole;
    List* rewritten = NIL;
    bool has_filter = false;
    for (Expr* arm : Each<Expr>{arms}) {
        CHECK_FOR_INTERRUPTS();
        Conjunction conjunction{scope};
        List* written = make_ands_implicit(arm);
        for (Expr* clause : Each<Expr>{written}) {
            const Disjunction part = conjunction.add_bounds_of(
                clause, [&](List* inner) { return bounds_of_arms(scope, inner, others); });
            has_filter = has_filter || part.conjuncts != NIL;
            whole.checks = list_concat(whole.checks, part.checks);
            whole.loose = whole.loose || part.loose;
            whole.left_out = whole.left_out || part.left_out;
            if (part.conjuncts != NIL) continue;
            if (others == Others::kKept || is_own(scope, clause)) {
                conjunction.keep(clause);
            } else {
                whole.left_out = true;
            }
        }
        if (conjunction.conjuncts == NIL) return {};  // nothing bounds this arm
        rewritten = lappend(rewritten, make_ands_explicit(conjunction.finish(NIL)));
    }
    if (!has_filter) return {};
    // This drops arms that came out false, which would rule out a bitmap scan.
    Expr* tidied = canonicalize_qual(make_orclause(rewritten), false);
    whole.conjuncts = is_andclause(tidied) ? castNode(BoolExpr, tidied)->args : list_make1(tidied);
    return whole;
}

Disjunction bounds_beside(const Scope& scope, Expr* clause, List* arms) {
    return is_repeatable(clause) ? bounds_of_arms(scope, arms, Others::kOwn) : Disjunction{};
}

Disjunction bounds_in_place(const Scope& scope, Expr* clause, List* arms) {
    const Disjunction bounds = bounds_of_arms(scope, arms, Others::kKept);
    return bounds.is_exact() ? bounds : bounds_beside(scope, clause, arms);
}

// Most bounds turn out exact when the plan runs, and then no row need pay for the filter.
Expr* recheck_clause(const Scope& scope, Expr* clause, const Bounds& bounds) {
    if (!bounds.loose && !contain_var_clause(as_node(bounds.checks))) {
        Expr* exact = evaluated_once(scope.root, make_ands_explicit(bounds.checks));
        clause = make_orclause(list_make2(exact, clause));
    }
    return as_expr(makeFuncExpr(catalog().recheck, BOOLOID, list_make1(clause), InvalidOid,
                                InvalidOid, COERCE_EXPLICIT_CALL));
}

List* rewrite(const Scope& scope, List* written, bool keep_filters) {
    Conjunction conjunction{scope};
    for (Expr* clause : Each<Expr>{written}) {
        CHECK_FOR_INTERRUPTS();
        const Disjunction bounds = conjunction.add_bounds_of(clause, [&](List* arms) {
            return (keep_filters ? bounds_beside : bounds_in_place)(scope, clause, arms);
        });
        if (bounds.conjuncts == NIL || bounds.left_out || keep_filters) {
            conjunction.keep(clause);
        } else if (!bounds.is_exact()) {
            conjunction.keep(recheck_clause(scope, clause, bounds));
        }
    }
    return conjunction.finish(written);
}

}  // namespace

List* implied_bounds(const Scope& scope, Expr* clause) {
    const auto beside = [&](List* arms) { return bounds_beside(scope, clause, arms); };
    return Conjunction{scope}.add_bounds_of(clause, beside).conjuncts;
}

List* replace_filters(const Scope& scope, List* conjuncts) {
    return rewrite(scope, conjuncts, false);
}

List* add_bounds(const Scope& scope, List* conjuncts) {
    return rewrite(scope, conjuncts, true);
}

}  // namespace snowflake
