#include "pg/planner/layout_check/old_times.h"

#include "pg/base/catalog.h"
#include "pg/columns/defaults.h"
#include "pg/columns/old_keys.h"
#include "pg/planner/layout_check/forgotten.h"

namespace snowflake {
namespace {

struct Scope {
    Oid table;
    List* conditions;  // of the CASEs around the expression
};

void check_decoded(const FuncExpr* call, const Scope& scope) {
    for (const auto* column : Each<Var>{pull_var_clause(as_node(linitial(call->args)), 0)}) {
        const OldKeys* old = old_keys_of(scope.table, column->varattno);
        if (old == nullptr) continue;
        Var* key = makeVar(1, column->varattno, column->vartype, -1, InvalidOid, 0);
        Const* last = makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(old->last),
                                false, FLOAT8PASSBYVAL);
        Expr* is_new = make_opclause(Int8LessOperator, BOOLOID, false, as_expr(last), as_expr(key),
                                     InvalidOid, InvalidOid);
        if (predicate_implied_by(list_make1(is_new), scope.conditions, false)) continue;
        const char* name = get_attname(scope.table, column->varattno, false);
        const char* id = quote_identifier(name);
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("column \"%s\" of relation \"%s\" has old keys, which hold no time", name,
                       get_rel_name(scope.table)),
                errdetail("The keys up to %lld are from before its migration, and false times "
                          "would be stored for them.",
                          static_cast<long long>(old->last)),
                errhint("Write CASE WHEN %s > %lld THEN %s(%s%s) END.", id,
                        static_cast<long long>(old->last), get_func_name(call->funcid), id,
                        list_length(call->args) > 1 ? ", ..." : ""));
    }
}

bool visit(Node* node, void* context) {
    if (node == nullptr) return false;
    Scope scope = *static_cast<Scope*>(context);
    if (const auto* choice = NODE_AS(CaseExpr, node); choice != nullptr && !choice->arg) {
        for (const auto* branch : Each<CaseWhen>{choice->args}) {
            visit(as_node(branch->expr), &scope);
            Scope taken{scope.table, lappend(list_copy(scope.conditions), branch->expr)};
            visit(as_node(branch->result), &taken);
            scope.conditions =
                lappend(list_copy(scope.conditions), negate_clause(as_node(branch->expr)));
        }
        return visit(as_node(choice->defresult), &scope);
    }
    // Of the fields of snowflake_parts, only the first is the time.
    const auto* field = NODE_AS(FieldSelect, node);
    if (field != nullptr && field->fieldnum > 1 && IsA(field->arg, FuncExpr))
        return visit(as_node(castNode(FuncExpr, field->arg)->args), context);
    const auto* call = NODE_AS(FuncExpr, node);
    if (call != nullptr && decodes_time(call->funcid)) check_decoded(call, scope);
    return expression_tree_walker(node, as_walker(visit), context);
}

}  // namespace

bool decodes_time(Oid function) {
    const Catalog& known = catalog();
    return function == known.timestamp[0] || function == known.timestamp[1] ||
           function == known.parts || function == known.layout_parts || function == known.json ||
           function == known.layout_json;
}

void refuse_old_times(Oid table, Node* expression) {
    if (is_restoring()) return;
    Scope scope{table, NIL};
    Node* folded = folded_as_owner(table, expression);
    visit(folded != nullptr ? folded : expression, &scope);
}

}  // namespace snowflake
