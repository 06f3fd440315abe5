// Finds the calls that name a sequence.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

// InvalidOid unless the term is a constant that names a relation.
Oid named_relation(const Term& name) {
    if (OidIsValid(name.sequence) || name.literal == nullptr) return name.sequence;
    List* parts = textToQualifiedNameList(cstring_to_text(name.literal));
    return RangeVarGetRelid(makeRangeVarFromNameList(parts), NoLock, true);
}

void note_serial_sequence(const Place& place, const Term& table, const Term& column) {
    const Oid rel = named_relation(table);
    for (const Term* each : Each<Term>{row_terms(*place.run, rel)}) {
        const FamilyColumn* member = family_column(*place.run, rel, each->attnum);
        if (member != nullptr && member->is_key &&
            (column.literal == nullptr || strcmp(column.literal, each->name) == 0))
            report(place, {.kind = "sequence", .sources = each->sources});
    }
}

}  // namespace

void note_sequence(const Place& place, Oid rel) {
    if (get_rel_relkind(rel) == RELKIND_SEQUENCE)
        report(place, {.kind = "sequence", .is_certain = !place.has_tested_key, .target = rel});
}

Term follow_sequence_call(const Place& place, Oid function, List* terms, Term result) {
    if (terms == NIL) return result;
    const Term& first = *static_cast<Term*>(linitial(terms));
    if (function == F_PG_GET_SERIAL_SEQUENCE)
        note_serial_sequence(place, first, *static_cast<Term*>(lsecond(terms)));
    const char* name = get_func_name(function);
    if (!is_one_of(name, {"nextval", "currval", "setval"})) return result;
    result.sequence = named_relation(first);
    note_sequence(place, result.sequence);
    if (function == F_CURRVAL && OidIsValid(result.sequence))
        report(place,
               {.kind = "currval", .target = result.sequence, .destination = place.last_insert});
    // A client's statement has lost the name, which any other text would show.
    const bool is_nameless = place.client_text != nullptr && strcmp(name, "setval") != 0;
    if (is_nameless) report(place, {.kind = "some sequence", .detail = name});
    result.from_sequence = is_nameless || OidIsValid(result.sequence);
    return result;
}

}  // namespace snowflake::flow
