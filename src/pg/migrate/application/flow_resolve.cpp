// Asks the parser's own rules what an operator, a call or a cast will be with the new types.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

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

// Whether a test such as "key > constant" tells some rows from others. Keys start at 1.
bool splits_keys(const char* op, const char* constant) {
    char* end = nullptr;
    const int64 number = strtoll(constant, &end, 10);
    return *end != 0 || number > (is_one_of(op, {">=", "<"}) ? 1 : 0);
}

// The variables that a value is, or is an offset from.
List* variables_behind(const Term& term) {
    List* variables = list_copy(term.stepped_from);
    if (term.variable == nullptr) return variables;
    if (term.variable->copy_of != nullptr)
        variables = list_append_unique_ptr(variables, term.variable->copy_of);
    return list_append_unique_ptr(variables, term.variable);
}

// Whether "key op other" counts on there being no gaps between keys. "key >= last + 1" does not, as
// it is "key > last". Nor does the end of a loop's batch, which is for report_walk() to judge.
bool needs_dense_keys(const Place& place, const char* op, const Term& other) {
    if (other.offset == 0) return false;
    if (!is_one_of(op, {"<", "<=", ">", ">="})) return true;
    if (other.offset == (is_one_of(op, {">=", "<"}) ? 1 : -1)) return false;
    return place.loop_depth == 0 || other.offset < 0 || other.stepped_from == NIL;
}

void note_comparison(const Place& place, const char* op, const Term& key, Term other) {
    note_embedded(place, op, key, other);
    if (!key.has_key()) return;
    if (key.holds == Holds::kKey && key.offset == 0 && needs_dense_keys(place, op, other))
        report(place, {.kind = "offset", .sources = other.sources});
    for (auto* variable : Each<Variable>{variables_behind(other)})
        variable->bounds = bms_union(variable->bounds, key.sources);
    if (key.holds != Holds::kKey || other.has_key()) return;
    const bool is_bound = is_one_of(op, {"<", "<=", ">", ">="}) && !OidIsValid(other.rel) &&
                          (other.literal == nullptr || splits_keys(op, other.literal));
    if (is_bound) other.fallback = nullptr;  // it stands for no limit
    if (is_bound || is_one_of(op, {"=", "<>", "@>", "<@", "&&"})) meet(place, key, other);
}

// As in to_jsonb(NEW) ->> 'id', by which one trigger function serves many tables.
Term json_field(Run& run, const Term& row, const char* field, Term result) {
    absorb(result, column_term(run, row.json_of, get_attnum(row.json_of, field)));
    result.from_row = row.from_row;
    return result;
}

// InvalidOid if no function of that name takes the new types. Otherwise `function` becomes that
// one.
Oid function_result(Oid& function, List* arguments, List* terms, bool is_variadic) {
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
    if (OidIsValid(chosen)) function = chosen;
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

// The one constant that stands for several: any that can be a key. Null unless all are constants.
const char* common_literal(List* terms) {
    const char* chosen = nullptr;
    for (const Term* term : Each<Term>{terms}) {
        if (term->literal == nullptr && term->type != UNKNOWNOID) return nullptr;
        if (term->literal != nullptr && (chosen == nullptr || !splits_keys(">", chosen)))
            chosen = term->literal;
    }
    return chosen;
}

// In coalesce(wanted, id) and coalesce(owner_id, 1), the other values stand in for the key.
void note_stand_ins(const Place& place, List* terms) {
    for (const Term* key : Each<Term>{terms}) {
        if (key->holds != Holds::kKey || !OidIsValid(key->rel)) continue;
        for (const Term* other : Each<Term>{terms})
            if (!other->has_key() && !OidIsValid(other->rel) &&
                (other->literal == nullptr || splits_keys(">", other->literal)))
                meet(place, *key, *other);
        return;
    }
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
    HeapTuple row = SearchSysCache1(OPEROID, ObjectIdGetDatum(op));
    if (!HeapTupleIsValid(row)) return result;
    const FormData_pg_operator old = copy_operator(row);
    const char* name = pstrdup(NameStr(old.oprname));
    if (OidIsValid(left.json_of) && right.literal != nullptr && is_one_of(name, {"->", "->>"}))
        return json_field(*place.run, left, right.literal, result);
    if (left.literal != nullptr && right.literal != nullptr && strcmp(name, "||") == 0)
        result.literal = psprintf("%s%s", left.literal, right.literal);
    if (is_one_of(name, {"+", "-"}))
        result.stepped_from = list_union_ptr(variables_behind(left), variables_behind(right));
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
    if (result.type != BOOLOID) {
        take_piece(result, left);
        take_piece(result, right);
        return judge_operator(place, name, left, right, result);
    }
    note_comparison(place, name, left, right);
    const Oid commuted = get_commutator(op);
    note_comparison(place, OidIsValid(commuted) ? get_opname(commuted) : name, right, left);
    return result;
}

Term resolve_call(Scope& scope, Oid function, List* arguments, bool is_variadic, Term result) {
    Place& place = *scope.place;
    List* terms = NIL;
    Bitmapset* cause = nullptr;
    for (Node* argument : Each<Node>{arguments}) {
        const Term term = follow(scope, argument);
        terms = lappend(terms, shallow_copy(&term));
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
    if (list_length(terms) == 1 &&
        is_one_of(get_func_name(function), {"to_json", "to_jsonb", "row_to_json", "hstore"})) {
        const auto* row = static_cast<Term*>(linitial(terms));
        result.json_of = get_typ_typrelid(row->type);
        result.from_row = row->from_row;
    }
    if (function >= FirstNormalObjectId)
        return follow_call(place, function, by_position(arguments, terms), result);
    for (const Term* term : Each<Term>{terms}) take_piece(result, *term);
    return judge_builtin(place, function, terms,
                         follow_sequence_call(place, function, terms, result));
}

// The value of a CASE, a UNION or the like, which is any of `terms`.
Term resolve_common(Place& place, List* terms, const char* construct, Term result) {
    const Term* changed = nullptr;
    List* samples = NIL;
    result.literal = common_literal(terms);
    if (strcmp(construct, "COALESCE") == 0) note_stand_ins(place, terms);
    for (const Term* term : Each<Term>{terms}) {
        absorb(result, *term);
        result.stepped_from = list_union_ptr(result.stepped_from, term->stepped_from);
        if (OidIsValid(term->narrowed_to)) result.narrowed_to = term->narrowed_to;
        if (OidIsValid(term->piece.rel)) result.piece = term->piece;
        if (result.fallback == nullptr && !is_one_of(construct, {"GREATEST", "LEAST"}))
            result.fallback = fallback_of(*term);
        if (strcmp(construct, "GREATEST") == 0)
            result.at_least = Max(result.at_least, term->at_least);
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
    } else if (value.has_key() && !fits_id(type, typmod, value.added)) {
        const bool overflows = type != FLOAT8OID && type != FLOAT4OID && !fits_id(type, typmod);
        report(place, {.kind = "narrow cast",
                       .sources = value.sources,
                       .is_certain = overflows && (place.is_stored || value.from_row),
                       .type = type,
                       .typmod = typmod});
    } else if (value.is_lastval && !fits_id(type, typmod)) {
        report(place, {.kind = "narrow cast",
                       .sources = integer_keys(*place.run),
                       .type = type,
                       .typmod = typmod});
    } else {
        const Oid element = get_base_element_type(value.type);
        if (!fits_id(type, -1) && value.type != type &&
            TypeCategory(OidIsValid(element) ? element : value.type) != TYPCATEGORY_NUMERIC)
            result.narrowed_to = type;
        return result;
    }
    return plain_term(type, typmod);
}

}  // namespace snowflake::flow
