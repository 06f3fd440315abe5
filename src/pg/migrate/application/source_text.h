// Gives the statements in a routine's text to the server's parser.
#pragma once

#include "pg/migrate/application/flow.h"

namespace snowflake::flow {

// How a statement's names and $n find variables.
struct Names {
    // Given up to three parts of a dotted name, finds the variable that the first ones name.
    // Null if there are only $n.
    Variable* (*find)(const Names& names, const char* const* parts, int* parts_used);
    void* context;
    List* variables;  // by $n, for a `find` that has no name for them
    bool prefers_variables;
    QueryEnvironment* transition_tables;
};

// A string that analyze() takes for a value of no known type, as it does NULL.
constexpr const char* kUnknownValue = "\x01";

// Whether it is a SELECT, INSERT, UPDATE, DELETE or MERGE.
bool is_query(const Node* statement);

// Null for a statement that holds no query. Sets the place's parameters and spelling.
Query* analyze(Place& place, const Names& names, Node* statement);

// The expression as a constant, if built-in functions alone can make it one; otherwise null.
Const* constant_value(Node* expression);

struct Declaration {
    const char* variable;
    List* source;  // the parts of the name before %TYPE
};

// The Declarations "variable source%TYPE" in PL/pgSQL text, which its compiler does not record.
List* copied_types(const char* body);

}  // namespace snowflake::flow
