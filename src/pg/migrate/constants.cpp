// What a stored default is, when it is a constant under any number of casts.
#include "pg/base/compat.h"

namespace {

const Node* without_casts(const text* stored) {
    auto* node = static_cast<Node*>(stringToNode(text_to_cstring(stored)));
    for (;;) {
        if (IsA(node, FuncExpr) && castNode(FuncExpr, node)->funcformat == COERCE_EXPLICIT_CAST)
            node = static_cast<Node*>(linitial(castNode(FuncExpr, node)->args));
        else if (IsA(node, CoerceToDomain))
            node = reinterpret_cast<Node*>(castNode(CoerceToDomain, node)->arg);
        else if (IsA(node, RelabelType))
            node = reinterpret_cast<Node*>(castNode(RelabelType, node)->arg);
        else if (IsA(node, ArrayCoerceExpr))
            node = reinterpret_cast<Node*>(castNode(ArrayCoerceExpr, node)->arg);
        else if (Node* inner = strip_implicit_coercions(node); inner != node)
            node = inner;
        else
            return node;
    }
}

}  // namespace

SNOWFLAKE_FUNCTION(snowflake_is_null_constant) {
    const Node* node = without_casts(PG_GETARG_TEXT_PP(0));
    PG_RETURN_BOOL(IsA(node, Const) && reinterpret_cast<const Const*>(node)->constisnull);
}

SNOWFLAKE_FUNCTION(snowflake_is_empty_array) {
    const Node* node = without_casts(PG_GETARG_TEXT_PP(0));
    if (IsA(node, ArrayExpr))
        PG_RETURN_BOOL(reinterpret_cast<const ArrayExpr*>(node)->elements == NIL);
    if (!IsA(node, Const)) PG_RETURN_BOOL(false);
    const auto* constant = reinterpret_cast<const Const*>(node);
    PG_RETURN_BOOL(!constant->constisnull && type_is_array(constant->consttype) &&
                   ARR_NDIM(DatumGetArrayTypeP(constant->constvalue)) == 0);
}
