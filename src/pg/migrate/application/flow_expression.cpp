// Follows keys through an expression, from its leaves up.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

Term term_of(void* expression) {
    return plain_term(exprType(as_node(expression)), exprTypmod(as_node(expression)));
}

List* follow_each(Scope& scope, const List* expressions) {
    List* terms = NIL;
    for (Node* expression : Each<Node>{expressions}) {
        const Term term = follow(scope, expression);
        terms = lappend(terms, shallow_copy(&term));
    }
    return terms;
}

Term element_of(Term array) {
    if (array.type == UNKNOWNOID) return array;
    array.type = get_base_element_type(array.type);
    array.old_type = get_base_element_type(array.old_type);
    return OidIsValid(array.type) ? array : plain_term(UNKNOWNOID);
}

// `element` as a part of the array that `expression` makes.
Term array_of(Term element, void* expression) {
    const Term array = term_of(expression);
    const Oid new_type = type_is_array(element.type) ? element.type : get_array_type(element.type);
    element.type = element.is_retyped() && OidIsValid(new_type) ? new_type : array.type;
    element.old_type = array.type;
    element.typmod = -1;
    return element;
}

// The text of a constant that could be a key or a name; otherwise null.
const char* literal_of(const Const* constant) {
    const Oid element = get_element_type(constant->consttype);
    const Oid type = OidIsValid(element) ? element : constant->consttype;
    if (type != INT2OID && type != INT4OID && type != INT8OID && type != NUMERICOID &&
        type != TEXTOID && type != VARCHAROID && type != NAMEOID && type != UNKNOWNOID)
        return nullptr;
    Oid output = InvalidOid;
    bool is_varlena = false;
    getTypeOutputInfo(constant->consttype, &output, &is_varlena);
    const char* text = OidOutputFunctionCall(output, constant->constvalue);
    return strcmp(text, "{}") == 0 ? "" : text;
}

// Whether a node comes from this piece of the text. An operator starts where its left operand does,
// so it is told by the place of its sign.
bool is_spelled(Node* node, Node* piece) {
    const auto* sign = NODE_AS(A_Expr, piece);
    if (IsA(node, OpExpr) || IsA(node, NullIfExpr))
        return sign != nullptr && sign->location == reinterpret_cast<OpExpr*>(node)->location;
    return sign == nullptr && exprLocation(piece) == exprLocation(node);
}

// In a text, NULL takes its type from where it stands, unless it has a cast.
Term follow_null(Place& place, Const* null) {
    if (place.is_stored) return term_of(null);
    Term term = plain_term(UNKNOWNOID);
    if (list_member_int(place.spelling.lists, null->location)) term.literal = "{...}";
    if (place.client_text == nullptr) return term;
    for (const auto* cast : Each<TypeCast>{place.spelling.casts})
        if (is_spelled(as_node(null), cast->arg))
            return resolve_cast(place, term, null->consttype, null->consttypmod);
    return term;
}

Term follow_const(Place& place, Const* constant) {
    if (constant->constisnull) return follow_null(place, constant);
    Term term = term_of(constant);
    term.literal = literal_of(constant);
    if (constant->consttype == INT4OID) term.at_least = DatumGetInt32(constant->constvalue);
    if (constant->consttype == REGCLASSOID) {
        term.sequence = DatumGetObjectId(constant->constvalue);
        note_sequence(place, term.sequence);
    }
    return term;
}

Term follow_param(Scope& scope, Param* param) {
    const List* known = param->paramkind == PARAM_SUBLINK  ? scope.sublink_columns
                        : param->paramkind == PARAM_EXTERN ? scope.place->parameters
                                                           : NIL;
    if (known == NIL || param->paramid < 1 || param->paramid > list_length(known))
        return term_of(param);
    return *static_cast<Term*>(list_nth(known, param->paramid - 1));
}

Term follow_field(Scope& scope, FieldSelect* field) {
    const Term row = follow(scope, field->arg);
    const Oid rel = get_typ_typrelid(getBaseType(exprType(as_node(field->arg))));
    if (!OidIsValid(rel)) return term_of(field);
    Term term = column_term(*scope.place->run, rel, field->fieldnum);
    term.from_row = row.from_row;
    if (list_member_int(scope.place->spelling.stars, exprLocation(as_node(field->arg))))
        term.star_of = rel;
    return term;
}

Term follow_cast(Scope& scope, void* cast, void* argument, CoercionForm form) {
    const Term value = follow(scope, argument);
    if (form == COERCE_IMPLICIT_CAST && !scope.place->is_stored) return value;
    const Term result = term_of(cast);
    return resolve_cast(*scope.place, value, result.type, result.typmod);
}

Term follow_function(Scope& scope, FuncExpr* call) {
    if (call->funcformat == COERCE_IMPLICIT_CAST || call->funcformat == COERCE_EXPLICIT_CAST)
        return follow_cast(scope, call, linitial(call->args), call->funcformat);
    return resolve_call(scope, call->funcid, call->args, call->funcvariadic, term_of(call));
}

Term follow_aggregate(Scope& scope, Aggref* call) {
    List* arguments = list_copy(call->aggdirectargs);
    for (const auto* argument : Each<TargetEntry>{call->args}) {
        if (argument->resjunk)
            follow(scope, argument->expr);
        else
            arguments = lappend(arguments, argument->expr);
    }
    follow_all(scope, call->aggfilter);
    return resolve_call(scope, call->aggfnoid, arguments, call->aggvariadic, term_of(call));
}

Term follow_operator(Scope& scope, OpExpr* op) {
    const Term left = list_length(op->args) == 2 ? follow(scope, linitial(op->args)) : Term{};
    const Term right = follow(scope, llast(op->args));
    if (!IsA(op, NullIfExpr))
        return resolve_operator(*scope.place, op->opno, left, right, term_of(op));
    resolve_operator(*scope.place, op->opno, left, right, plain_term(BOOLOID));
    return left;
}

Term follow_row_comparison(Scope& scope, RowCompareExpr* rows) {
    for (int i = 0; i < list_length(rows->opnos); i++)
        resolve_operator(*scope.place, list_nth_oid(rows->opnos, i),
                         follow(scope, list_nth(rows->largs, i)),
                         follow(scope, list_nth(rows->rargs, i)), plain_term(BOOLOID));
    return plain_term(BOOLOID);
}

Term follow_sublink(Scope& scope, SubLink* link) {
    List* columns = follow_query(*scope.place, castNode(Query, link->subselect), &scope);
    Scope testing = scope;
    testing.sublink_columns = columns;
    follow_all(testing, link->testexpr);
    if (columns == NIL) return term_of(link);
    const Term& first = *static_cast<Term*>(linitial(columns));
    if (link->subLinkType == ARRAY_SUBLINK) return array_of(first, link);
    return link->subLinkType == EXPR_SUBLINK ? first : term_of(link);
}

Term follow_case(Scope& scope, CaseExpr* choice) {
    Scope testing = scope;
    if (choice->arg != nullptr) testing.case_value = follow(scope, choice->arg);
    List* results = list_make1(choice->defresult);
    for (const auto* when : Each<CaseWhen>{choice->args}) {
        follow(testing, when->expr);
        results = lappend(results, when->result);
    }
    return resolve_common(*scope.place, follow_each(scope, results), "CASE", term_of(choice));
}

Term follow_array(Scope& scope, ArrayExpr* array) {
    const Term element = plain_term(array->multidims ? array->array_typeid : array->element_typeid);
    List* terms = follow_each(scope, array->elements);
    // The list after IN takes its type from what is looked for, if it has none of its own.
    for (const Term* term : Each<Term>{terms})
        if (term->type != UNKNOWNOID)
            return array_of(resolve_common(*scope.place, terms, "ARRAY", element), array);
    return terms != NIL ? plain_term(UNKNOWNOID) : term_of(array);
}

Term follow_subscript(Scope& scope, SubscriptingRef* subscript) {
    List* indexes = list_concat_copy(subscript->refupperindexpr, subscript->reflowerindexpr);
    const bool is_array = type_is_array(subscript->refcontainertype);
    for (Node* index : Each<Node>{indexes}) {
        if (index == nullptr) continue;
        const Term term = follow(scope, strip_implicit_coercions(index));
        if (is_array && term.has_key())
            report(*scope.place, {.kind = "subscript", .sources = term.sources});
    }
    const Term array = follow(scope, subscript->refexpr);
    if (!type_is_array(array.type)) {
        Term field = term_of(subscript);
        take_piece(field, array);
        return field;
    }
    if (subscript->refassgnexpr != nullptr)
        return array_of(follow(scope, strip_implicit_coercions(as_node(subscript->refassgnexpr))),
                        subscript);
    Term part = subscript->reflowerindexpr != NIL ? array : element_of(array);
    part.literal = nullptr;
    return part;
}

// ROW(...)::t fills t's columns by position.
Term follow_row(Scope& scope, RowExpr* row) {
    const Oid rel = get_typ_typrelid(row->row_typeid);
    if (OidIsValid(rel)) report(*scope.place, {.kind = "row written", .target = rel});
    AttrNumber attnum = 0;
    for (Node* field : Each<Node>{row->args}) {
        attnum++;
        if (field == nullptr) continue;
        const Term value = follow(scope, field);
        if (OidIsValid(rel)) store_in_column(*scope.place, value, rel, attnum);
    }
    return term_of(row);
}

Term follow_collation(Scope& scope, CollateExpr* collate) {
    const Term value = follow(scope, collate->arg);
    if (value.is_retyped() && !type_is_collatable(value.type))
        report_type_error(*scope.place, value, {},
                          psprintf("type %s has no collation", format_type_be(value.type)));
    return value;
}

// A term with no type if the node is of a kind that neither passes a key on nor depends on its
// type.
Term follow_known(Scope& scope, Node* node) {
    Place& place = *scope.place;
    if (auto* var = NODE_AS(Var, node)) return follow_var(scope, var);
    if (auto* constant = NODE_AS(Const, node)) return follow_const(place, constant);
    if (IsA(node, SetToDefault)) return plain_term(UNKNOWNOID);
    if (IsA(node, SQLValueFunction) && exprType(node) == NAMEOID) {  // a role named after a key
        Term role = term_of(node);
        role.literal = "current_user";
        return role;
    }
    if (auto* param = NODE_AS(Param, node)) return follow_param(scope, param);
    if (auto* field = NODE_AS(FieldSelect, node)) return follow_field(scope, field);
    if (auto* call = NODE_AS(FuncExpr, node)) return follow_function(scope, call);
    if (auto* call = NODE_AS(Aggref, node)) return follow_aggregate(scope, call);
    if (auto* call = NODE_AS(WindowFunc, node)) {
        follow_all(scope, call->aggfilter);
        return resolve_call(scope, call->winfnoid, call->args, false, term_of(call));
    }
    if (auto* named = NODE_AS(NamedArgExpr, node)) return follow(scope, named->arg);
    if (IsA(node, OpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr))
        return follow_operator(scope, reinterpret_cast<OpExpr*>(node));
    if (auto* any = NODE_AS(ScalarArrayOpExpr, node))
        return resolve_operator(place, any->opno, follow(scope, linitial(any->args)),
                                element_of(follow(scope, lsecond(any->args))), term_of(any));
    if (auto* rows = NODE_AS(RowCompareExpr, node)) return follow_row_comparison(scope, rows);
    if (auto* link = NODE_AS(SubLink, node)) return follow_sublink(scope, link);
    if (auto* cast = NODE_AS(RelabelType, node))
        return follow_cast(scope, cast, cast->arg, cast->relabelformat);
    if (auto* cast = NODE_AS(CoerceViaIO, node))
        return follow_cast(scope, cast, cast->arg, cast->coerceformat);
    if (auto* cast = NODE_AS(ArrayCoerceExpr, node))
        return follow_cast(scope, cast, cast->arg, cast->coerceformat);
    if (auto* cast = NODE_AS(CoerceToDomain, node))
        return follow_cast(scope, cast, cast->arg, cast->coercionformat);
    if (auto* choice = NODE_AS(CaseExpr, node)) return follow_case(scope, choice);
    if (IsA(node, CaseTestExpr)) return scope.case_value;
    if (auto* first = NODE_AS(CoalesceExpr, node))
        return resolve_common(place, follow_each(scope, first->args), "COALESCE", term_of(first));
    if (auto* most = NODE_AS(MinMaxExpr, node))
        return resolve_common(place, follow_each(scope, most->args),
                              most->op == IS_LEAST ? "LEAST" : "GREATEST", term_of(most));
    if (auto* array = NODE_AS(ArrayExpr, node)) return follow_array(scope, array);
    if (auto* subscript = NODE_AS(SubscriptingRef, node)) return follow_subscript(scope, subscript);
    if (auto* row = NODE_AS(RowExpr, node)) return follow_row(scope, row);
    if (auto* collate = NODE_AS(CollateExpr, node)) return follow_collation(scope, collate);
    return {};
}

// Applies a cast that the text has and the tree lacks, such as id::int while id is an integer.
Term apply_dropped_cast(Place& place, Node* node, const Term& term) {
    if (!term.is_retyped() || IsA(node, NamedArgExpr)) return term;
    for (const auto* cast : Each<TypeCast>{place.spelling.casts}) {
        if (is_spelled(node, cast->arg) &&
            LookupTypeNameOid(nullptr, cast->typeName, true) == term.old_type)
            return resolve_cast(place, term, term.old_type, -1);
    }
    return term;
}

bool visit(Node* node, void* scope) {
    follow_all(*static_cast<Scope*>(scope), node);
    return false;
}

}  // namespace

Term plain_term(Oid type, int32 typmod) {
    return {.type = type, .old_type = type, .typmod = typmod};
}

Term follow(Scope& scope, void* expression) {
    check_stack_depth();
    Node* node = as_node(expression);
    const Term term = follow_known(scope, node);
    if (OidIsValid(term.type)) return apply_dropped_cast(*scope.place, node, term);
    expression_tree_walker(node, as_walker(visit), &scope);
    return term_of(node);
}

// Follows every expression and query in a tree of any kind, or in none.
void follow_all(Scope& scope, void* tree) {
    if (tree == nullptr) return;
    if (auto* query = NODE_AS(Query, tree)) {
        follow_query(*scope.place, query);
        return;
    }
    const Term term = follow_known(scope, as_node(tree));
    if (OidIsValid(term.type))
        apply_dropped_cast(*scope.place, as_node(tree), term);
    else
        expression_tree_walker(as_node(tree), as_walker(visit), &scope);
}

}  // namespace snowflake::flow
