// Asks the parser's own rules what an operator, a call or a cast will be with the new types.
#include <initializer_list>

#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

bool is_one_of(const char* name, std::initializer_list<const char*> names) {
    for (const char* other : names)
        if (strcmp(name, other) == 0) return true;
    return false;
}

List* qualified_name(Oid schema, const char* name) {
    return list_make2(makeString(get_namespace_name(schema)), makeString(pstrdup(name)));
}

// `result` with the type that `cause` gives it.
Term retyped(Term result, Oid type, Bitmapset* cause) {
    if (type == result.type) return result;
    result.type = type;
    result.typmod = -1;
    result.sources = bms_union(result.sources, cause);
    return result;
}

FormData_pg_operator copy_operator(HeapTuple row) {
    const FormData_pg_operator op = *reinterpret_cast<Form_pg_operator>(GETSTRUCT(row));
    ReleaseSysCache(row);
    return op;
}

// InvalidOid if no such operator takes the new types.
Oid operator_result(const Place& place, const FormData_pg_operator& old, Oid left, Oid right) {
    List* name = qualified_name(old.oprnamespace, NameStr(old.oprname));
    if (!place.is_stored) name = list_delete_first(name);
    Operator row = OidIsValid(left) ? oper(nullptr, name, left, right, true, -1)
                                    : left_oper(nullptr, name, right, true, -1);
    if (row == nullptr) return InvalidOid;
    const FormData_pg_operator op = copy_operator(row);
    const Oid actual[] = {left, right};
    Oid declared[] = {op.oprleft, op.oprright};
    const int first = OidIsValid(left) ? 0 : 1;
    return enforce_generic_type_consistency(actual + first, declared + first, 2 - first,
                                            op.oprresult, false);
}

void note_comparison(const Place& place, const char* op, const Term& key, const Term& other) {
    if (key.holds != Holds::kKey || other.has_key()) return;
    if (other.is_constant)
        report(place, {.kind = "constant", .sources = key.sources, .detail = op});
    if (other.variable != nullptr || is_one_of(op, {"=", "<>", "@>", "<@", "&&"}))
        meet(place, key, other);
}

// What arithmetic and concatenation leave of a key. The difference of two keys is not one.
Term computed(const Place& place, const char* op, const Term& left, const Term& right,
              Term result) {
    const bool is_product = is_one_of(op, {"*", "<<"});
    if (!is_product && !is_one_of(op, {"+", "||"}) &&
        !(strcmp(op, "-") == 0 && left.has_key() != right.has_key()))
        return result;
    absorb(result, left);
    absorb(result, right);
    if (result.has_key() && !type_is_array(result.type)) result.holds = Holds::kPart;
    if (is_product && result.has_key() && result.type == INT8OID)
        report(place, {.kind = "product", .sources = result.sources});
    return result;
}

// As in to_jsonb(NEW) ->> 'id', by which one trigger function serves many tables.
Term json_field(Run& run, const Term& row, const char* field, Term result) {
    absorb(result, column_term(run, row.json_of, get_attnum(row.json_of, field)));
    result.from_row = row.from_row;
    return result;
}

// InvalidOid if no function of that name takes the new types.
Oid function_result(Oid function, List* arguments, List* terms, bool is_variadic) {
    Oid actual[FUNC_MAX_ARGS];
    int count = 0;
    for (const Term* term : Each<Term>{terms}) actual[count++] = term->type;
    List* names = NIL;
    for (Node* argument : Each<Node>{arguments})
        if (const auto* named = NODE_AS(NamedArgExpr, argument))
            names = lappend(names, named->name);
    Oid chosen = InvalidOid;
    Oid result = InvalidOid;
    Oid variadic_type = InvalidOid;
    Oid* declared = nullptr;
    bool returns_set = false;
    int variadic_count = 0;
    const FuncDetailCode found =
        func_get_detail(qualified_name(get_func_namespace(function), get_func_name(function)), NIL,
                        names, count, actual, !is_variadic, true, false, &chosen, &result,
                        &returns_set, &variadic_count, &variadic_type, &declared, nullptr);
    if (found == FUNCDETAIL_NOTFOUND || found == FUNCDETAIL_MULTIPLE) return InvalidOid;
    return enforce_generic_type_consistency(actual, declared, count, result, false);
}

void report_missing_function(const Place& place, Oid function, List* terms, Bitmapset* cause) {
    StringInfoData types;
    initStringInfo(&types);
    for (const Term* term : Each<Term>{terms})
        appendStringInfo(&types, "%s%s", types.len > 0 ? ", " : "", format_type_be(term->type));
    report(place, {.kind = "no function",
                   .sources = cause,
                   .is_certain = true,
                   .detail = psprintf("function %s(%s) does not exist",
                                      quote_identifier(get_func_name(function)), types.data),
                   .target = function});
}

// The relation that a constant text names, beneath any casts.
Oid named_relation(void* expression) {
    const auto* name = NODE_AS(Const, strip_implicit_coercions(as_node(expression)));
    if (name == nullptr || name->constisnull || name->consttype != TEXTOID) return InvalidOid;
    List* parts = textToQualifiedNameList(DatumGetTextPP(name->constvalue));
    return RangeVarGetRelid(makeRangeVarFromNameList(parts), NoLock, true);
}

Bitmapset* key_of(Run& run, Oid rel) {
    for (const Term* column : Each<Term>{row_terms(run, rel)}) {
        const FamilyColumn* member = family_column(run, column->rel, column->attnum);
        if (member != nullptr && member->is_key) return column->sources;
    }
    return nullptr;
}

Term builtin_result(Place& place, Oid function, List* arguments, List* terms, Term result) {
    const char* name = get_func_name(function);
    if (function == F_LASTVAL) {
        report(place, {.kind = "lastval",
                       .sources = key_of(*place.run, place.last_insert),
                       .target = place.last_insert});
    } else if (function == F_PG_GET_SERIAL_SEQUENCE) {
        if (Bitmapset* key = key_of(*place.run, named_relation(linitial(arguments))))
            report(place, {.kind = "sequence", .sources = key});
    } else if (is_one_of(name, {"nextval", "currval", "setval"})) {
        if (const Oid sequence = named_relation(linitial(arguments)))
            report(place,
                   {.kind = "sequence", .is_certain = !place.has_tested_key, .target = sequence});
    } else if (terms != NIL && is_one_of(name, {"to_json", "to_jsonb", "row_to_json"})) {
        const auto* row = static_cast<Term*>(linitial(terms));
        result.json_of = get_typ_typrelid(row->type);
        result.from_row = row->from_row;
    } else if (strcmp(name, "current_setting") == 0) {
        result.is_constant = true;
    } else if (IsPolymorphicType(get_func_rettype(function)) ||
               is_one_of(name, {"min", "max", "abs"})) {
        for (const Term* term : Each<Term>{terms}) absorb(result, *term);
    } else if (is_one_of(name, {"concat", "concat_ws", "format"})) {
        for (const Term* term : Each<Term>{terms}) absorb(result, *term);
        if (result.has_key()) result.holds = Holds::kPart;
    }
    return result;
}

// The terms in the order of the function's parameters; null for one that is left out.
List* by_position(List* arguments, List* terms) {
    List* placed = NIL;
    for (int i = 0; i < list_length(terms); i++) {
        const auto* named = NODE_AS(NamedArgExpr, list_nth(arguments, i));
        const int position = named != nullptr ? named->argnumber : i;
        while (list_length(placed) <= position) placed = lappend(placed, nullptr);
        lfirst(list_nth_cell(placed, position)) = list_nth(terms, i);
    }
    return placed;
}

}  // namespace

// `left` has no type for a prefix operator.
Term resolve_operator(Place& place, Oid op, const Term& left, const Term& right, Term result) {
    if (OidIsValid(left.json_of) && right.literal != nullptr &&
        is_one_of(get_opname(op), {"->", "->>"}))
        return json_field(*place.run, left, right.literal, result);
    result.is_constant = left.is_constant && right.is_constant;
    if (left.sources == nullptr && right.sources == nullptr) return result;
    HeapTuple row = SearchSysCache1(OPEROID, ObjectIdGetDatum(op));
    if (!HeapTupleIsValid(row)) return result;
    const FormData_pg_operator old = copy_operator(row);
    const char* name = NameStr(old.oprname);
    if (left.is_retyped() || right.is_retyped()) {
        const Oid type = operator_result(place, old, left.type, right.type);
        if (!OidIsValid(type)) {
            report_type_error(place, left, right,
                              psprintf("operator does not exist: %s %s %s",
                                       OidIsValid(left.type) ? format_type_be(left.type) : "", name,
                                       format_type_be(right.type)));
            if (result.type != BOOLOID) return result;
        } else {
            result = retyped(result, type, bms_union(left.sources, right.sources));
        }
    }
    if (result.type != BOOLOID) return computed(place, name, left, right, result);
    note_comparison(place, name, left, right);
    const Oid commuted = get_commutator(op);
    note_comparison(place, OidIsValid(commuted) ? get_opname(commuted) : name, right, left);
    return result;
}

Term resolve_call(Scope& scope, Oid function, List* arguments, bool is_variadic, Term result) {
    Place& place = *scope.place;
    List* terms = NIL;
    Bitmapset* cause = nullptr;
    result.is_constant = true;
    for (Node* argument : Each<Node>{arguments}) {
        const Term term = follow(scope, argument);
        terms = lappend(terms, shallow_copy(&term));
        result.is_constant = result.is_constant && term.is_constant;
        if (term.is_retyped()) cause = bms_union(cause, term.sources);
    }
    if (cause != nullptr) {
        const Oid type = function_result(function, arguments, terms, is_variadic);
        if (!OidIsValid(type)) {
            report_missing_function(place, function, terms, cause);
            return result;
        }
        result = retyped(result, type, cause);
    }
    if (function < FirstNormalObjectId)
        return builtin_result(place, function, arguments, terms, result);
    return follow_call(place, function, by_position(arguments, terms), result);
}

// The value of a CASE, a UNION or the like, which is any of `terms`.
Term resolve_common(Place& place, List* terms, const char* construct, Term result) {
    const Term* changed = nullptr;
    List* samples = NIL;
    result.is_constant = terms != NIL;
    for (const Term* term : Each<Term>{terms}) {
        absorb(result, *term);
        result.is_constant = result.is_constant && term->is_constant;
        if (term->is_retyped()) changed = term;
        samples = lappend(samples, makeNullConst(term->type, -1, InvalidOid));
    }
    if (changed == nullptr) return result;
    for (const Term* term : Each<Term>{terms}) {
        List* pair = list_make2(makeNullConst(changed->type, -1, InvalidOid),
                                makeNullConst(term->type, -1, InvalidOid));
        const Oid common = select_common_type(nullptr, pair, nullptr, nullptr);
        if (OidIsValid(common) && verify_common_type(common, pair)) continue;
        report_type_error(place, *changed, *term,
                          psprintf("%s types %s and %s cannot be matched", construct,
                                   format_type_be(changed->type), format_type_be(term->type)));
        return plain_term(result.type);
    }
    const Oid common = select_common_type(nullptr, samples, nullptr, nullptr);
    return OidIsValid(common) ? retyped(result, common, changed->sources) : result;
}

Term resolve_cast(Place& place, const Term& value, Oid type, int32 typmod) {
    Term result = value;
    result.type = result.old_type = type;
    result.typmod = typmod;
    if (value.is_retyped() && !can_coerce_type(1, &value.type, &type, COERCION_EXPLICIT)) {
        report_type_error(place, value, {},
                          psprintf("cannot cast type %s to %s", format_type_be(value.type),
                                   format_type_be(type)));
    } else if (value.has_key() && !fits_id(type, typmod)) {
        if (type != FLOAT8OID && type != FLOAT4OID)  // arithmetic that is inexact by choice
            report(place, {.kind = "narrow cast",
                           .sources = value.sources,
                           .is_certain = place.is_stored || value.from_row,
                           .type = type,
                           .typmod = typmod});
    } else {
        return result;
    }
    return plain_term(type, typmod);
}

}  // namespace snowflake::flow
