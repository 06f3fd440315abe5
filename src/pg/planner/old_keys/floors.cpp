#include "pg/planner/old_keys/floors.h"

#include "pg/base/catalog.h"
#include "pg/planner/comparison.h"
#include "pg/planner/expressions.h"
#include "pg/planner/filters.h"
#include "pg/planner/wrappers.h"

namespace snowflake {
namespace {

// The place in the query's text of a constant floor, which tells it from a user's own bound.
constexpr int kFloorsPlace = -2;

bool has_floor(Expr* time) {
    const FuncExpr* call = as_time_call(time);
    return call != nullptr && may_hide_time(call) && is_repeatable(linitial(call->args));
}

// The floors of one value that are fixed, or those that are not. They make one clause, since the
// planner's work grows with the square of an index's conditions.
struct Floors {
    Expr* id;
    bool are_fixed;
    int64_t constant = kNoFloor;
    List* others = NIL;

    Expr* clause() const {
        // The others are no higher than that.
        if (constant != kNoFloor) {
            Expr* floor = id_constant(constant);
            castNode(Const, floor)->location = kFloorsPlace;
            return compare_id(id, kLower, floor);
        }
        if (list_length(others) == 1) return compare_id(id, kLower, as_expr(linitial(others)));
        MinMaxExpr* highest = makeNode(MinMaxExpr);
        highest->minmaxtype = INT8OID;
        highest->op = IS_GREATEST;
        highest->args = others;
        highest->location = -1;
        return compare_id(id, kLower, as_expr(highest));
    }
};

struct Conjunction {
    List* floors = NIL;  // of Floors

    Floors& floors_of(Expr* id, bool are_fixed) {
        for (auto* known : Each<Floors>{floors}) {
            if (known->are_fixed == are_fixed && equal(known->id, id)) return *known;
        }
        const Floors fresh{id, are_fixed};
        floors = lappend(floors, shallow_copy(&fresh));
        return *static_cast<Floors*>(llast(floors));
    }

    void add_floor(const FuncExpr* call) {
        const std::optional<int64_t> constant = constant_id(llast(call->args));
        if (constant == kNoFloor) return;
        Floors& same = floors_of(as_expr(linitial(call->args)), is_fixed(llast(call->args)));
        if (constant) {
            same.constant = std::max(same.constant, *constant);
        } else {
            same.others = lappend(same.others, llast(call->args));
        }
    }

    // The value, which is NULL below its floor, with none.
    Expr* without_floor(Expr* value) {
        const auto* key = NODE_AS(FuncExpr, value);
        if (key != nullptr && key->funcid == catalog().key_or_null &&
            is_repeatable(linitial(key->args))) {
            add_floor(key);
            return as_expr(linitial(key->args));
        }
        if (as_wrapped(value, has_floor) == nullptr) return value;
        value = as_expr(copyObjectImpl(value));
        auto* call = castNode(FuncExpr, as_wrapped(value, has_floor)->time);
        add_floor(call);
        lthird(call->args) = id_constant(kNoFloor);
        return value;
    }

    void take_floors(Expr* clause) {
        if (is_orclause(clause)) {
            for (int i = 0; i < list_length(castNode(BoolExpr, clause)->args); ++i) {
                void*& arm = lfirst(list_nth_cell(castNode(BoolExpr, clause)->args, i));
                arm = make_ands_explicit(with_floors_beside(make_ands_implicit(as_expr(arm))));
            }
            return;
        }
        auto* test = NODE_AS(NullTest, clause);
        if (test != nullptr && test->nulltesttype == IS_NOT_NULL && has_floor(test->arg)) {
            const auto* call = castNode(FuncExpr, test->arg);
            add_floor(call);
            test->arg = as_expr(linitial(call->args));
        }
        const std::optional<Comparison> comparison = as_comparison(clause);
        // "= ALL" of an empty array holds even for NULL.
        if (!comparison || comparison->all || !op_strict(comparison->operation)) return;
        for (const bool is_left : {true, false}) {
            comparison->set_side(is_left, without_floor(comparison->side(is_left)));
        }
    }
};

// The clause as "id >= bound" or "id > bound", or null.
OpExpr* as_lower_bound(Expr* clause) {
    auto* bound = NODE_AS(OpExpr, clause);
    return bound != nullptr && (bound->opfuncid == F_INT8GE || bound->opfuncid == F_INT8GT)
               ? bound
               : nullptr;
}

// Makes `bound` imply `floor`, if it can. Returns whether it does.
bool absorb(OpExpr* bound, const OpExpr* floor) {
    if (bound == nullptr || bound == floor || !equal(linitial(bound->args), linitial(floor->args)))
        return false;
    const int64_t least = DatumGetInt64(lsecond_node(Const, floor->args)->constvalue) -
                          (bound->opfuncid == F_INT8GT ? 1 : 0);
    void* value = lsecond(bound->args);
    if (IsA(value, Const)) return constant_id(value) >= least;
    if (!is_fixed(value)) return false;
    const auto* call = NODE_AS(FuncExpr, value);
    if (call != nullptr && call->funcid == catalog().key_bound) value = linitial(call->args);
    lsecond(bound->args) = call_of(F_INT8LARGER, INT8OID, list_make2(value, id_constant(least)));
    return true;
}

}  // namespace

List* with_floors_absorbed(List* conjuncts) {
    for (Expr* clause : Each<Expr>{list_copy(conjuncts)}) {
        const OpExpr* floor = as_lower_bound(clause);
        const Const* value = floor != nullptr ? known_value(lsecond(floor->args)) : nullptr;
        if (value == nullptr || value->location != kFloorsPlace) continue;
        for (Expr* other : Each<Expr>{conjuncts}) {
            if (!absorb(as_lower_bound(other), floor)) continue;
            conjuncts = list_delete_ptr(list_copy(conjuncts), clause);
            break;
        }
    }
    return conjuncts;
}

List* with_floors_beside(List* conjuncts) {
    check_stack_depth();
    Conjunction conjunction;
    for (Expr* clause : Each<Expr>{conjuncts}) conjunction.take_floors(clause);
    List* first = NIL;
    for (const auto* floors : Each<Floors>{conjunction.floors}) {
        Expr* clause = floors->clause();
        if (!list_member(conjuncts, clause)) first = lappend(first, clause);
    }
    return first != NIL ? with_floors_absorbed(list_concat(first, conjuncts)) : conjuncts;
}

}  // namespace snowflake
