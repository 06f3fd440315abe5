// The operators and built-in functions that hold for any bigint. Any other use of a key is
// reported.
#include "pg/migrate/application/flow.h"

namespace snowflake::flow {
namespace {

// These give the key itself, as does any function whose result has its argument's type.
const Words kChoose = {"min", "max", "abs"};

// These give a text or number with the whole key in it.
const Words kJoin = {"concat", "concat_ws", "format"};
const Words kCarry = {"array_to_string",
                      "avg",
                      "btrim",
                      "ceil",
                      "ceiling",
                      "convert_from",
                      "convert_to",
                      "decode",
                      "div",
                      "encode",
                      "floor",
                      "initcap",
                      "int8",
                      "int8range",
                      "int8send",
                      "lower",
                      "ltrim",
                      "numeric",
                      "numrange",
                      "quote_ident",
                      "quote_literal",
                      "quote_nullable",
                      "regexp_replace",
                      "regexp_split_to_array",
                      "regexp_split_to_table",
                      "replace",
                      "reverse",
                      "round",
                      "rtrim",
                      "split_part",
                      "string_agg",
                      "string_to_array",
                      "string_to_table",
                      "sum",
                      "text",
                      "textsend",
                      "to_hex",
                      "translate",
                      "trunc",
                      "upper"};

// These cut a text to the width that they are given.
const Words kCut = {"lpad", "rpad", "left", "right"};

// These take any key and give none back. A final * stands for any ending.
const Words kConsume = {"bit_*",
                        "crc32*",
                        "hash*",
                        "json*",
                        "md5",
                        "mod",
                        "pg_advisory_*",
                        "pg_logical_emit_message",
                        "pg_notify",
                        "pg_try_advisory_*",
                        "phraseto_tsquery",
                        "plainto_tsquery",
                        "position",
                        "regexp_count",
                        "regexp_like",
                        "regexp_match*",
                        "set_config",
                        "sha*",
                        "sign",
                        "starts_with",
                        "strpos",
                        "to_tsquery",
                        "to_tsvector",
                        "ts_headline",
                        "websearch_to_tsquery",
                        "xml*"};
const Words kMeasure = {"length", "char_length", "character_length", "octet_length"};

Term unsafe(const Place& place, Bitmapset* sources, const char* kind, const char* name,
            const Term& result) {
    report(place, {.kind = kind, .sources = sources, .detail = name});
    return plain_term(result.type, result.typmod);
}

int characters_added(const Term& term) {
    return term.literal != nullptr ? pg_mbstrlen(term.literal) : term.added;
}

Term as_part(Term result, int added) {
    if (!type_is_array(result.type) || result.holds != Holds::kKey) result.holds = Holds::kPart;
    result.added = added;
    return result;
}

// What an operator adds to the key in one of its operands. Only the sign matters, and whether it
// is 1.
int amount_added(const char* op, const Term& left, const Term& right) {
    constexpr int kMany = 1000;
    if (!is_one_of(op, {"+", "-"})) return 0;
    const char* amount = (left.has_key() ? right : left).literal;
    const int size = amount != nullptr && is_one_of(amount, {"0", "1", "-1"})
                         ? pg_strtoint32(amount)
                     : amount != nullptr && *amount == '-' ? -kMany
                                                           : kMany;
    return *op == '-' ? -size : size;
}

// The width that a call cuts its first argument to; 0 if that is unknown.
int kept_width(const char* name, List* terms) {
    const auto argument = [terms](int n) { return *static_cast<Term*>(list_nth(terms, n)); };
    if (is_one_of(name, kCut)) return argument(1).at_least;
    if (is_one_of(name, {"substr", "substring"}) && list_length(terms) == 3)
        return argument(1).at_least == 1 ? argument(2).at_least : 0;
    int digits = 0;
    if (strcmp(name, "to_char") == 0 && argument(1).literal != nullptr)
        for (const char* c = argument(1).literal; *c != 0 && *c != '.' && *c != 'D'; c++)
            digits += *c == '0' || *c == '9';
    return digits;
}

// Whether each key goes to a parameter that takes a value of any type, as in count() or to_json().
bool takes_anything(Oid function, List* terms) {
    Oid* types = nullptr;
    int count = 0;
    get_func_signature(function, &types, &count);
    int n = 0;
    for (const Term* term : Each<Term>{terms}) {
        const Oid type = types[Min(n, count - 1)];
        if (term->has_key() && type != ANYOID && !IsPolymorphicType(type)) return false;
        n++;
    }
    return true;
}

}  // namespace

bool is_one_of(const char* name, Words words) {
    for (const char* word : words) {
        const size_t last = strlen(word) - 1;
        if (last > 0 && word[last] == '*' ? strncmp(name, word, last) == 0
                                          : strcmp(name, word) == 0)
            return true;
    }
    return false;
}

Term judge_operator(const Place& place, const char* op, const Term& left, const Term& right,
                    Term result) {
    Term both = result;
    absorb(both, left);
    absorb(both, right);
    if (!both.has_key()) return result;
    if (strcmp(op, "||") == 0)
        return as_part(both, type_is_array(both.type)
                                 ? both.added
                                 : characters_added(left) + characters_added(right));
    const char category = TypeCategory(result.type);
    const bool is_arithmetic = category == TYPCATEGORY_NUMERIC ||
                               category == TYPCATEGORY_DATETIME || category == TYPCATEGORY_TIMESPAN;
    if (!is_arithmetic || is_one_of(op, {"%", "&", ">>"})) return result;
    const bool has_two = left.has_key() && right.has_key();
    const bool grows = is_one_of(op, {"*", "^", "<<"}) || (has_two && strcmp(op, "+") == 0);
    if (has_two && strcmp(op, "-") == 0) return unsafe(place, both.sources, "range", op, result);
    both.offset += amount_added(op, left, right);
    if (result.type == NUMERICOID) return as_part(both, both.added + (grows ? 1 : 0));
    if (!grows && (result.type == INT8OID || result.type == INT4OID))
        return as_part(both, both.added);
    return unsafe(place, both.sources, "arithmetic", op, result);
}

Term judge_builtin(const Place& place, Oid function, List* terms, Term result) {
    Term all = result;
    int added = 0;
    for (const Term* term : Each<Term>{terms}) {
        absorb(all, *term);
        added += characters_added(*term);
    }
    if (function == F_UNNEST_ANYARRAY)
        result.narrowed_to = static_cast<Term*>(linitial(terms))->narrowed_to;
    if (!all.has_key()) return result;
    const char* name = get_func_name(function);
    if (is_one_of(name, kChoose) || IsPolymorphicType(get_func_rettype(function))) return all;
    if (strcmp(name, "format") == 0) added -= 2 * (list_length(terms) - 1);  // each %s
    if (is_one_of(name, kJoin)) return as_part(all, Max(added, 0));
    if (is_one_of(name, kCarry)) return as_part(all, strcmp(name, "sum") == 0 ? 1 : 0);
    if (result.type == JSONBOID || result.type == JSONOID) result.in_json = all.sources;
    if (is_one_of(name, kMeasure)) result.at_least = kIdDigits + all.added;
    if (is_one_of(name, kMeasure) || is_one_of(name, kConsume) || takes_anything(function, terms))
        return result;
    if (kept_width(name, terms) >= kIdDigits + all.added) return as_part(all, all.added);
    const char* kind = strcmp(name, "generate_series") == 0 ? "range" : "function";
    return unsafe(place, all.sources, kind, name, result);
}

}  // namespace snowflake::flow
