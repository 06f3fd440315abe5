#include "pg/planner/expressions.h"

#include "core/layout/layout.h"
#include "pg/base/catalog.h"

namespace snowflake {

Expr* id_constant(int64_t id) {
    return as_expr(makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(id), false,
                             FLOAT8PASSBYVAL));
}

Expr* time_constant(TimestampTz time) {
    return as_expr(makeConst(TIMESTAMPTZOID, -1, InvalidOid, sizeof(TimestampTz),
                             TimestampTzGetDatum(time), false, FLOAT8PASSBYVAL));
}

Expr* text_constant(const char* text) {
    return as_expr(
        makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, CStringGetTextDatum(text), false, false));
}

std::optional<int64_t> constant_id(void* expression) {
    const Const* constant = known_value(expression);
    if (constant == nullptr || constant->consttype != INT8OID) return std::nullopt;
    return DatumGetInt64(constant->constvalue);
}

List* elements_of(const Const* array) {
    ArrayType* values = DatumGetArrayTypeP(array->constvalue);
    int16 length = 0;
    bool by_value = false;
    get_typlenbyval(ARR_ELEMTYPE(values), &length, &by_value);
    List* elements = NIL;
    Datum value = 0;
    bool is_null = false;
    for (auto* each = array_create_iterator(values, 0, nullptr);
         array_iterate(each, &value, &is_null);) {
        elements = lappend(elements, makeConst(ARR_ELEMTYPE(values), -1, InvalidOid, length, value,
                                               is_null, by_value));
    }
    return elements;
}

Expr* call_of(Oid function, Oid type, List* arguments) {
    return as_expr(makeFuncExpr(function, type, static_cast<List*>(copyObjectImpl(arguments)),
                                InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL));
}

Expr* null_test(void* value) {
    NullTest* test = makeNode(NullTest);
    test->arg = as_expr(copyObjectImpl(value));
    test->nulltesttype = IS_NULL;
    test->location = -1;
    return as_expr(test);
}

Expr* either(Expr* test, Expr* value, Expr* otherwise) {
    const Oid type = exprType(as_node(value));
    if (otherwise == nullptr) otherwise = as_expr(makeNullConst(type, -1, InvalidOid));
    if (const auto* known = NODE_AS(Const, test))
        return !known->constisnull && DatumGetBool(known->constvalue) ? value : otherwise;
    CaseWhen* when = makeNode(CaseWhen);
    when->expr = test;
    when->result = value;
    when->location = -1;
    CaseExpr* choice = makeNode(CaseExpr);
    choice->casetype = type;
    choice->args = list_make1(when);
    choice->defresult = otherwise;
    choice->location = -1;
    return as_expr(choice);
}

// Both sides are inclusive. Pruning does not know that no bigint lies between n - 1 and n, so
// "id > n - 1" would keep the partition that ends at n.
Expr* compare_id(Expr* id, Side side, Expr* bound) {
    if (bound == nullptr || (IsA(bound, Const) && castNode(Const, bound)->constisnull))
        return as_expr(makeBoolConst(false, false));
    const Oid comparison = get_opfamily_member(
        INTEGER_BTREE_FAM_OID, INT8OID, INT8OID,
        side == kLower ? BTGreaterEqualStrategyNumber : BTLessEqualStrategyNumber);
    Expr* clause = make_opclause(comparison, BOOLOID, false, as_expr(copyObjectImpl(id)), bound,
                                 InvalidOid, InvalidOid);
    castNode(OpExpr, clause)->opfuncid = side == kLower ? F_INT8GE : F_INT8LE;
    return clause;
}

Expr* layout_of_call(const FuncExpr* call) {
    if (list_length(call->args) > 1) return as_expr(lsecond(call->args));
    return as_expr(makeConst(catalog().layout_type, -1, InvalidOid, sizeof(Layout),
                             PointerGetDatum(&kDefaultLayout), false, false));
}

}  // namespace snowflake
