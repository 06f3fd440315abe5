// What happens where a key is stored in, or compared with, a column or a variable.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

bool is_same_column(const Term& one, const Term& other) {
    return OidIsValid(one.rel) && one.rel == other.rel && one.attnum == other.attnum;
}

void report_narrow_variable(const Place& place, const Variable& variable, Bitmapset* sources,
                            bool is_certain) {
    report(place, {.kind = "narrow variable",
                   .sources = sources,
                   .is_certain = is_certain,
                   .variable = variable.label,
                   .type = variable.term.type,
                   .typmod = variable.term.typmod});
}

void note_star(const Place& place, const Term& value, const Term& target, Oid destination) {
    if (OidIsValid(value.star_of) && !is_same_column(value, target))
        report(place, {.kind = "row copied",
                       .is_certain = OidIsValid(destination),
                       .target = value.star_of,
                       .destination = destination});
}

void note_reference(const Place& place, const Term& value, const Term& column) {
    // A reference's constant default has a check of its own.
    if (place.catalog == AttrDefaultRelationId && value.literal != nullptr) return;
    if (column.has_key() && !value.has_key()) meet(place, column, value);
    if (!column.has_key() && value.holds == Holds::kKey) meet(place, value, column);
}

void assign_to_new_row(Place& place, const Term& column, const Term& value) {
    const FamilyColumn* member = family_column(*place.run, column.rel, column.attnum);
    const bool keeps_key = member != nullptr && value.holds == Holds::kKey && value.from_row &&
                           bms_is_member(member->number, value.sources);
    if (member == nullptr || !member->is_key || !place.fills_new_row)
        fill_column(place, value, column);
    else if (!keeps_key && !value.is_generated && value.type != UNKNOWNOID)
        report(place, {.kind = "key assigned",
                       .sources = column.sources,
                       .is_certain = !place.has_tested_key});
}

List* field_variables(Run& run, const Variable& row, List* columns) {
    List* fields = NIL;
    for (const Term* column : Each<Term>{columns}) {
        const char* name = column->name != nullptr ? column->name : "";
        Term term = *column;
        if (term.type == UNKNOWNOID) term = plain_term(TEXTOID);
        term.from_row = term.from_row || row.term.from_row;
        term.star_of = InvalidOid;
        fields =
            lappend(fields, make_variable(run, name, psprintf("%s.%s", row.label, name), term));
    }
    return fields;
}

}  // namespace

// Whether a type holds every ID exactly, with `added` more characters or digits. For an array,
// whether its elements do.
bool fits_id(Oid type, int32 typmod, int added) {
    type = getBaseTypeAndTypmod(type, &typmod);
    if (const Oid element = get_element_type(type)) return fits_id(element, typmod, added);
    switch (type) {
        case INT2OID:
        case INT4OID:
        case OIDOID:
        case FLOAT4OID:
        case FLOAT8OID:
        case UUIDOID:
            return false;
        case INT8OID:
            return added == 0;
        case VARCHAROID:
        case BPCHAROID:
            return typmod < 0 || typmod - VARHDRSZ >= kIdDigits + added;
        case NUMERICOID: {
            const int precision = (typmod - VARHDRSZ) >> 16;
            const int scale = (((typmod - VARHDRSZ) & 0x7ff) ^ 1024) - 1024;  // 11 bits, signed
            return typmod < 0 || precision - scale >= kIdDigits + added;
        }
        default:
            return true;
    }
}

// The constant that a value is or may be, unless that stands for no row, as 0 and 'none' do.
const char* fallback_of(const Term& term) {
    const bool can_be_key =
        term.literal != nullptr && strpbrk(term.literal, "123456789") != nullptr;
    return can_be_key ? term.literal : term.fallback;
}

// Lets `into` hold whatever `from` does.
void absorb(Term& into, const Term& from) {
    into.is_generated = into.is_generated || from.is_generated;
    if (!from.has_key()) return;
    into.sources = bms_union(into.sources, from.sources);
    into.added = Max(into.added, from.added);
    if (abs(from.offset) > abs(into.offset)) into.offset = from.offset;
    into.holds = Max(into.holds, from.holds);
    into.from_row = into.from_row || from.from_row;
}

// Two values no longer go together. The one that keeps its type is what the user must change.
void report_type_error(const Place& place, const Term& one, const Term& other, const char* error) {
    const Term& changed = one.is_retyped() ? one : other;
    const Term& kept = one.is_retyped() ? other : one;
    Use use{.kind = "type error", .sources = changed.sources, .is_certain = true, .detail = error};
    if (kept.is_retyped()) {
        use.sources = bms_union(use.sources, kept.sources);
    } else if (kept.variable != nullptr && !kept.variable->is_column) {
        kept.variable->wanted = bms_union(kept.variable->wanted, changed.sources);
        use.variable = kept.variable->label;
    } else if (!kept.has_key()) {
        use.target = kept.rel;
        use.attnum = kept.attnum;
    }
    report(place, use);
}

// `other` is compared with a key, or stored in one's column, so it is meant to hold that key.
void meet(const Place& place, const Term& key, const Term& other) {
    const char* constant = other.literal != nullptr ? other.literal : other.fallback;
    if (constant != nullptr && *constant != 0)
        report(place, {.kind = "constant", .sources = key.sources, .detail = constant});
    if (other.literal != nullptr) return;
    if (other.from_sequence)
        report(place, {.kind = "sequence", .sources = key.sources, .target = other.sequence});
    if (OidIsValid(other.narrowed_to))
        report(place, {.kind = "narrow input", .sources = key.sources, .type = other.narrowed_to});
    if (OidIsValid(other.rel)) {
        // One mistaken join that somebody typed must not make a column follow the key.
        if (place.catalog != AttrDefaultRelationId && place.client_text == nullptr)
            report(place, {.kind = "reference",
                           .sources = key.sources,
                           .target = other.rel,
                           .attnum = other.attnum});
    } else if (Variable* variable = other.variable) {
        variable->wanted = bms_union(variable->wanted, key.sources);
        if (!fits_id(variable->term.type, variable->term.typmod))
            report_narrow_variable(place, *variable, key.sources, false);
    }
}

void fill_column(const Place& place, const Term& value, const Term& column) {
    note_reference(place, value, column);
    if (column.has_key() && value.has_key() && !bms_is_subset(value.sources, column.sources))
        report(place, {.kind = "other key", .sources = bms_union(value.sources, column.sources)});
    if (!column.has_key() && value.has_key() && !fits_id(column.type, column.typmod, value.added))
        report(place, {.kind = "narrow column",
                       .sources = value.sources,
                       .is_certain = value.from_row || place.catalog == RewriteRelationId,
                       .target = column.rel,
                       .attnum = column.attnum,
                       .type = column.type,
                       .typmod = column.typmod});
}

void store_in_column(Place& place, const Term& value, Oid rel, AttrNumber attnum) {
    const Term column = column_term(*place.run, rel, attnum);
    if (!OidIsValid(column.type)) return;
    note_star(place, value, column, rel);
    if ((value.is_retyped() || column.is_retyped()) &&
        !can_coerce_type(1, &value.type, &column.type, COERCION_ASSIGNMENT)) {
        note_reference(place, value, column);
        report_type_error(place, value, column,
                          psprintf("column %s is of type %s but the value is of type %s",
                                   quote_identifier(column.name), format_type_be(column.type),
                                   format_type_be(value.type)));
    } else {
        fill_column(place, value, column);
    }
}

Variable* make_variable(Run& run, const char* name, const char* label, Term term) {
    const Variable fresh{.name = name, .label = label, .term = term};
    Variable* variable = shallow_copy(&fresh);
    variable->term.variable = variable;
    if (const Oid rel = get_typ_typrelid(getBaseType(term.type)))
        variable->fields = field_variables(run, *variable, row_terms(run, rel));
    return variable;
}

void assign(Place& place, Variable& variable, const Term& value) {
    Term& term = variable.term;
    const Oid row = OidIsValid(value.type) ? get_typ_typrelid(value.type) : InvalidOid;
    if (OidIsValid(row) && value.type != term.type) {
        List* columns = row_terms(*place.run, row);
        for (Term* column : Each<Term>{columns}) {
            column->star_of = row;
            column->from_row = value.from_row;
        }
        if (term.type == RECORDOID || variable.fields != NIL) assign_row(place, variable, columns);
        return;
    }
    note_star(place, value, term, InvalidOid);
    if (variable.is_column) return assign_to_new_row(place, term, value);
    if (value.has_key() && !fits_id(term.type, term.typmod, value.added))
        report_narrow_variable(place, variable, value.sources, value.from_row);
    note_step(place, variable, value);
    if (variable.is_unset || value.literal == nullptr) term.literal = value.literal;
    term.at_least = variable.is_unset ? value.at_least : Min(term.at_least, value.at_least);
    variable.is_unset = false;
    term.narrowed_to = value.narrowed_to;
    term.fallback = value.fallback;
    term.piece = value.piece;
    term.in_json = value.in_json;
    if (!place.is_conditional || place.loop_depth > 0) term.offset = 0;
    term.sequence = value.sequence;
    term.from_sequence = value.from_sequence;
    if (!place.is_conditional && !OidIsValid(term.rel) && !term.is_retyped()) {
        term.holds = Holds::kNothing;
        term.sources = nullptr;
        term.added = 0;
        term.is_generated = false;
    }
    absorb(term, value);
    term.json_of = value.json_of;
    term.from_row = term.from_row || value.from_row;
    for (Variable* field : Each<Variable>{variable.fields})
        field->term.from_row = field->term.from_row || value.from_row;
}

void note_step(const Place& place, Variable& variable, const Term& value) {
    if (list_member_ptr(value.stepped_from, &variable) && place.loop_depth > variable.step_depth) {
        variable.step_depth = place.loop_depth;
        variable.step_statement = place.statement;
        variable.step_line = place.line;
    } else if (value.has_key() && value.stepped_from == NIL) {
        variable.load_depth = Max(variable.load_depth, place.loop_depth);
    }
    variable.term.stepped_from = value.stepped_from;
    variable.copy_of = value.variable;
}

// A loop that adds to a variable and compares it with keys visits every number between them. One
// that also reads the next key into the variable skips the gaps.
void report_walk(Place place, const Variable& variable) {
    if (variable.step_depth <= variable.load_depth || variable.bounds == nullptr) return;
    place.statement = variable.step_statement;
    place.line = variable.step_line;
    report(place, {.kind = "range", .sources = variable.bounds, .detail = variable.label});
}

// Gives a record its shape, or fills the fields of any other row by position.
void assign_row(Place& place, Variable& row, List* columns) {
    if (row.term.type == RECORDOID) {
        row.fields = field_variables(*place.run, row, columns);
        return;
    }
    for (int i = 0; i < Min(list_length(row.fields), list_length(columns)); i++) {
        const Term& value = *static_cast<Term*>(list_nth(columns, i));
        assign(place, *static_cast<Variable*>(list_nth(row.fields, i)), value);
    }
}

}  // namespace snowflake::flow
