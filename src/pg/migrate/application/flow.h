// Follows keys through views, constraints and routines, to find what their new types and sizes
// will break. src/sql/migrate/checks/application/README.md gives the design.
//
// Nothing here writes, plans a query or calls a user's function.
#pragma once

#include <initializer_list>

#include "pg/base/compat.h"

namespace snowflake::flow {

struct Variable;

constexpr int kIdDigits = 19;

// How much of a key a value holds. kPart is as large as a key, such as id + 1 or 'p' || id.
enum class Holds : uint8 { kNothing, kPart, kKey };

// The table's column that a value was taken out of, as by ->> or split_part().
struct Piece {
    Oid rel;
    AttrNumber attnum;
};

// What is known of an expression's value.
struct Term {
    Oid type;            // after the migration
    Oid old_type;        // now
    int32 typmod;        // after the migration
    Bitmapset* sources;  // the family's columns that give it its value or its new type
    Holds holds;
    int added;           // the characters or digits that it has besides the key's, at least
    int offset;          // for a key plus an amount: 1 or -1 if it is just that, and otherwise more
    Bitmapset* in_json;  // the family's columns that were written into it
    Piece piece;
    Oid rel;  // with attnum: the table's column that it plainly is
    AttrNumber attnum;
    Variable* variable;    // the routine's variable that it plainly is
    const char* name;      // as a query's output
    Oid star_of;           // the table whose * it is a part of
    Oid json_of;           // the table whose row it is, as JSON
    const char* literal;   // its text, if it is a constant or one of several
    const char* fallback;  // a constant that it may be, as in coalesce(wanted, 1)
    int at_least;          // for a width, what it is known to reach
    Oid narrowed_to;       // the narrow type that it was read as, from a text or a parameter
    List* stepped_from;    // the Variables that it is an offset from, as in low + 1000
    Oid sequence;          // the one that it names or comes from, if that is known
    bool from_sequence;
    bool is_lastval;    // after an insert that cannot be seen
    bool is_generated;  // by this extension
    bool from_row;      // it comes from the row that fired a trigger, or a new one

    bool is_retyped() const { return type != old_type; }
    bool has_key() const { return holds != Holds::kNothing; }
};

// A routine's argument, variable or result, or a field of one.
struct Variable {
    const char* name;
    const char* label;  // for the user, as in "argument wanted"
    Term term;
    List* fields;       // of Variable, for a row
    Const* constant;    // its value, where that is known
    Bitmapset* wanted;  // the family's columns that it is compared with or stored in
    bool is_column;     // a field of NEW
    bool is_unset;      // it has had no value yet

    // What shows a walk through a range of keys; see report_walk().
    Variable* copy_of;
    Bitmapset* bounds;  // the family's columns that it, or an offset from it, is compared with
    int step_depth;     // how many loops surround a statement that adds to it
    int load_depth;     // likewise, one that reads a key into it
    const char* step_statement;
    int step_line;
};

struct FamilyColumn {
    Oid rel;
    int32 attnum;
    int number;  // its place in the caller's arrays, from 1
    Oid new_type;
    bool is_key;
};

// One call of follow_keys().
struct Run {
    HTAB* family;    // FamilyColumn by rel and attnum
    HTAB* views;     // each view's columns, once read
    HTAB* routines;  // each routine's summary, once read
    const char* search_path;
    MemoryContext memory;  // outlasts the reading of any one object
    ReturnSetInfo* result;
};

// What a statement's text says and its analyzed tree does not.
struct Spelling {
    List* casts;  // of TypeCast; the parser drops one to the type that a value has now
    List* stars;  // the locations of each *
    List* lists;  // the locations of each array literal that has a number in it
};

// The object being read, and where in it.
struct Place {
    Run* run;
    Oid catalog;
    Oid object;
    Oid trigger;  // the trigger through which it runs
    const char* statement;
    int line;
    const char* client_text;  // with query_id, a statement from pg_stat_statements
    int64 query_id;
    int loop_depth;
    // A stored tree is printed and parsed again, so its implicit casts become explicit ones.
    bool is_stored;
    bool is_guarded;        // an exception handler may catch a failure here
    bool is_conditional;    // in a branch or a loop
    bool fills_new_row;     // in a BEFORE INSERT trigger
    bool has_tested_key;    // a condition has read the key of NEW
    Oid last_insert;        // the table that currval() would speak of
    Bitmapset* last_drawn;  // the key that lastval() would give
    List* made_tables;      // the routine's CreateStmts so far
    List* parameters;       // of Term, by a Param's number
    Spelling spelling;
};

// One level of a query. A table's own expression has `rel` and no query.
struct Scope {
    Place* place;
    Scope* outer;
    Query* query;
    Oid rel;
    List** entries;  // the columns of each range table entry, once read
    List** ctes;     // likewise
    Term case_value;
    List* sublink_columns;
};

// A row of the result; _snowflake.key_use says what each kind means.
struct Use {
    const char* kind;
    Bitmapset* sources;
    bool is_certain;
    const char* detail;
    Oid target;  // a relation, or a function
    AttrNumber attnum;
    Oid destination;  // the table that a row is copied into
    const char* variable;
    Oid type = InvalidOid;
    int32 typmod = -1;
};

// flow.cpp
HTAB* make_table(MemoryContext memory, Size key_size, Size entry_size);
void report(const Place& place, const Use& use);
const FamilyColumn* family_column(const Run& run, Oid rel, AttrNumber attnum);

// flow_catalog.cpp
void follow_object(Run& run, Oid catalog, Oid object);
Term column_term(Run& run, Oid rel, AttrNumber attnum);
List* row_terms(Run& run, Oid rel);
Term* lasting_copy(const Run& run, const Term& term);

// flow_query.cpp. Lists of columns hold Terms.
List* follow_query(Place& place, Query* query, Scope* outer = nullptr);
Term follow_var(Scope& scope, const Var* var);

// flow_expression.cpp
Term plain_term(Oid type, int32 typmod = -1);
Term follow(Scope& scope, void* expression);
void follow_all(Scope& scope, void* tree);

// flow_resolve.cpp: what the parser will make of the new types.
Term resolve_operator(Place& place, Oid op, const Term& left, const Term& right, Term result);
Term resolve_call(Scope& scope, Oid function, List* arguments, bool is_variadic, Term result);
Term resolve_common(Place& place, List* terms, const char* construct, Term result);
Term resolve_cast(Place& place, const Term& value, Oid type, int32 typmod);

// flow_safe.cpp: what is left of a key after an operator or a built-in function.
using Words = std::initializer_list<const char*>;
bool is_one_of(const char* name, Words words);
Term judge_operator(const Place& place, const char* op, const Term& left, const Term& right,
                    Term result);
Term judge_builtin(const Place& place, Oid function, List* terms, Term result);

// flow_sequence.cpp
void note_sequence(const Place& place, Oid rel);
void note_insert(Place& place, Oid rel);
Bitmapset* integer_keys(Run& run);
Term follow_sequence_call(Place& place, Oid function, List* terms, Term result);

// flow_embedded.cpp: keys inside a column's values.
void take_piece(Term& result, const Term& whole);
void note_embedded(const Place& place, const char* op, const Term& key, const Term& other);

// flow_store.cpp: where a key ends up.
bool fits_id(Oid type, int32 typmod, int added = 0);
const char* fallback_of(const Term& term);
void absorb(Term& into, const Term& from);
void report_type_error(const Place& place, const Term& one, const Term& other, const char* error);
void meet(const Place& place, const Term& key, const Term& other);
void fill_column(const Place& place, const Term& value, const Term& column);
void store_in_column(Place& place, const Term& value, Oid rel, AttrNumber attnum);
Variable* make_variable(Run& run, const char* name, const char* label, Term term);
void assign(Place& place, Variable& variable, const Term& value);
void assign_row(Place& place, Variable& row, List* columns);
void note_step(const Place& place, Variable& variable, const Term& value);
void report_walk(Place place, const Variable& variable);

// flow_client.cpp
void follow_client_statement(Run& run, int64 query_id, const char* sql);

// flow_routine.cpp
Term follow_call(Place& caller, Oid function, List* arguments, Term result);
void follow_routine(Run& run, Oid function);
void follow_trigger_function(Run& run, HeapTuple trigger, TupleDesc columns);

}  // namespace snowflake::flow
