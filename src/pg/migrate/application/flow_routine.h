// What the readers of SQL and PL/pgSQL routines share.
#pragma once

#include "pg/migrate/application/source_text.h"

namespace snowflake::flow {

// The trigger as whose function a routine runs.
struct Firing {
    Oid rel;
    int16 type;  // pg_trigger.tgtype
    const char* name;
    Datum arguments;  // as TG_ARGV
    QueryEnvironment* transition_tables;
};

struct Routine {
    Place place;
    const char* body;
    const Firing* firing;  // null unless it is a trigger's function
    List* arguments;       // of Variable, the inputs
    Variable* result;      // with fields, if it is a row
};

// Parses and follows one statement, and returns its columns. One that does not parse is reported,
// and has none. `first_value`, if given, gets its first column's expression.
List* follow_statement(Place& place, const Names& names, const char* sql, RawParseMode mode,
                       Node** first_value = nullptr);

// Reports the columns that will not do as the routine's result. A SQL function casts them, but for
// RETURN QUERY their types must match.
void check_result(const Routine& routine, List* columns, bool must_match);

// Passes a query's columns to the routine's result.
void return_columns(Routine& routine, List* columns);

// Notes a CREATE TABLE, or follows an INSERT into a table so made. False for any other statement.
bool follow_made_table(Place& place, const Names& names, Node* statement);

void follow_plpgsql(Routine& routine);

}  // namespace snowflake::flow
