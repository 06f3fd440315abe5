// Finds the comparisons that look for a key inside a column's values, where a renumbering cannot
// change it.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

// Text, JSON, ltree and the like, or an array of those.
bool has_pieces(Oid type) {
    if (!OidIsValid(type)) return false;
    if (const Oid element = get_base_element_type(type)) type = element;
    const char category = TypeCategory(type);
    return category == TYPCATEGORY_STRING ||
           (category == TYPCATEGORY_USER && getBaseType(type) != UUIDOID);
}

// A row that fires a trigger is being written now, so it has the keys of the day.
Piece stored_in(const Term& term) {
    if (term.has_key() || term.from_row) return {};
    return OidIsValid(term.rel) && has_pieces(term.type) ? Piece{term.rel, term.attnum}
                                                         : term.piece;
}

}  // namespace

// `result` is worked out from `whole`.
void take_piece(Term& result, const Term& whole) {
    if (!OidIsValid(result.piece.rel)) result.piece = stored_in(whole);
}

void note_embedded(const Place& place, const char* op, const Term& key, const Term& other) {
    Bitmapset* sources = key.has_key() ? key.sources : key.in_json;
    if (sources == nullptr) return;
    const Piece column = stored_in(other);
    if (!OidIsValid(column.rel) || get_rel_relkind(column.rel) == RELKIND_COMPOSITE_TYPE) return;
    const bool is_whole_key = key.holds == Holds::kKey && !OidIsValid(other.piece.rel) &&
                              !is_one_of(op, {"?", "?|", "?&"});
    if (!is_whole_key)  // else the column is a reference
        report(place, {.kind = "embedded",
                       .sources = sources,
                       .target = column.rel,
                       .attnum = column.attnum});
}

}  // namespace snowflake::flow
