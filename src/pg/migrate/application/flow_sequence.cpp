// Finds the calls that name a sequence, and what lastval() gives.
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

bool is_integer_key(const Run& run, const Term& column) {
    const FamilyColumn* member = family_column(run, column.rel, column.attnum);
    return member != nullptr && member->is_key && getBaseType(column.old_type) != UUIDOID;
}

Term follow_lastval(const Place& place, Term result) {
    result.sources = place.last_drawn;
    if (place.last_drawn != nullptr) result.holds = Holds::kKey;
    result.is_lastval = place.client_text != nullptr && !OidIsValid(place.last_insert);
    return result;
}

}  // namespace

// An insert that draws neither an ID nor a number leaves lastval() as it was.
void note_insert(Place& place, Oid rel) {
    place.last_insert = rel;
    if (getOwnedSequences(rel) != NIL) place.last_drawn = nullptr;
    for (const Term* column : Each<Term>{row_terms(*place.run, rel)})
        if (is_integer_key(*place.run, *column)) place.last_drawn = column->sources;
}

Bitmapset* integer_keys(Run& run) {
    Bitmapset* keys = nullptr;
    HASH_SEQ_STATUS scan;
    hash_seq_init(&scan, run.family);
    while (const auto* member = static_cast<FamilyColumn*>(hash_seq_search(&scan)))
        if (is_integer_key(run,
                           column_term(run, member->rel, static_cast<AttrNumber>(member->attnum))))
            keys = bms_add_member(keys, member->number);
    return keys;
}

void note_sequence(const Place& place, Oid rel) {
    if (get_rel_relkind(rel) == RELKIND_SEQUENCE)
        report(place, {.kind = "sequence", .is_certain = !place.has_tested_key, .target = rel});
}

Term follow_sequence_call(Place& place, Oid function, List* terms, Term result) {
    if (function == F_LASTVAL) return follow_lastval(place, result);
    if (terms == NIL) return result;
    const Term& first = *static_cast<Term*>(linitial(terms));
    if (function == F_PG_GET_SERIAL_SEQUENCE)
        note_serial_sequence(place, first, *static_cast<Term*>(lsecond(terms)));
    const char* name = get_func_name(function);
    if (!is_one_of(name, {"nextval", "currval", "setval"})) return result;
    result.sequence = named_relation(first);
    note_sequence(place, result.sequence);
    if (function == F_NEXTVAL) place.last_drawn = nullptr;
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
