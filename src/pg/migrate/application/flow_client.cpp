// Follows keys through a statement as pg_stat_statements keeps it, with $n for each constant.
#include "pg/migrate/attempt.h"
#include "pg/migrate/application/source_text.h"

namespace snowflake::flow {
namespace {

constexpr int kMaxGuesses = 16;

bool is_in_name(char c) {
    return isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '"' ||
           IS_HIGHBIT_SET(c);
}

// Replaces each $n above `declared` by kUnknownValue. The grammar takes a string wherever a
// constant was, but not a parameter: "interval $1" does not parse.
char* with_unknown_values(const char* sql, int declared) {
    StringInfoData out;
    initStringInfo(&out);
    for (const char* c = sql; *c != 0;) {
        const size_t digits = *c == '$' ? strspn(c + 1, "0123456789") : 0;
        if (digits > 0 && (c == sql || !is_in_name(c[-1])) &&
            strtol(c + 1, nullptr, 10) > declared) {
            appendStringInfo(&out, "'%s'", kUnknownValue);
            c += digits + 1;
        } else {
            appendStringInfoChar(&out, *c++);
        }
    }
    return out.data;
}

// A number has lost its type with its value, so "$1 + $2" is ambiguous. Makes an integer of the
// first unknown value from where the error points. Null if that cannot help.
char* with_integer(const char* sql, const ErrorData* error) {
    if (error->sqlerrcode != ERRCODE_AMBIGUOUS_FUNCTION &&
        error->sqlerrcode != ERRCODE_UNDEFINED_FUNCTION &&
        error->sqlerrcode != ERRCODE_DATATYPE_MISMATCH)
        return nullptr;
    const char* unknown = psprintf("'%s'", kUnknownValue);
    const int start = pg_mbcharcliplen(sql, static_cast<int>(strlen(sql)), error->cursorpos);
    const char* found = strstr(sql + start, unknown);
    if (found == nullptr) return nullptr;
    return psprintf("%s(NULL + 0)%s", pnstrdup(sql, found - sql), found + strlen(unknown));
}

Node* parse(const char* sql) {
    List* statements = raw_parser(sql, RAW_PARSE_DEFAULT);
    return statements != NIL ? linitial_node(RawStmt, statements)->stmt : nullptr;
}

// The parameters that PREPARE declares, as Variables.
List* declared_parameters(Run& run, Node* statement) {
    const auto* prepare = NODE_AS(PrepareStmt, statement);
    List* parameters = NIL;
    for (const auto* type : Each<TypeName>{prepare != nullptr ? prepare->argtypes : NIL}) {
        const char* label = psprintf("parameter $%d", list_length(parameters) + 1);
        parameters = lappend(
            parameters, make_variable(run, "", label, plain_term(typenameTypeId(nullptr, type))));
    }
    return parameters;
}

// Null for a utility statement, which was run once rather than written into an application.
Node* query_in(Node* statement) {
    if (const auto* prepare = NODE_AS(PrepareStmt, statement)) return prepare->query;
    if (const auto* cursor = NODE_AS(DeclareCursorStmt, statement)) return cursor->query;
    return statement != nullptr && is_query(statement) ? statement : nullptr;
}

void read_statement(Place& place) {
    error_context_stack =
        nullptr;  // our callers would move an error's position; attempt() restores it
    set_config_option("search_path", place.run->search_path, PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_LOCAL, true, 0, false);
    Node* whole = parse(with_unknown_values(place.client_text, 0));
    if (query_in(whole) == nullptr) return;
    const Names names{.variables = declared_parameters(*place.run, whole)};
    place.statement = with_unknown_values(place.client_text, list_length(names.variables));
    for (int guesses = 0;; guesses++) {
        ErrorData* error = attempt(
            [&] { follow_query(place, analyze(place, names, query_in(parse(place.statement)))); });
        if (error == nullptr) return;
        place.statement = with_integer(place.statement, error);
        if (place.statement == nullptr || guesses == kMaxGuesses) ReThrowError(error);
    }
}

}  // namespace

void follow_client_statement(Run& run, int64 query_id, const char* sql) {
    Place place{.run = &run, .client_text = sql, .query_id = query_id};
    if (const char* error = attempt_and_free([&] { read_statement(place); }))
        report(place, {.kind = "unparsed", .detail = error});
}

}  // namespace snowflake::flow
