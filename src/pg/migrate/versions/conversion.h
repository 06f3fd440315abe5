// Computes a row's new values from its old ones. A query will not do: it reads under one snapshot,
// and so misses the versions that only others can see.
#pragma once

#include "pg/migrate/versions/reader.h"

namespace snowflake {

struct Conversion {
    EState* state;
    TupleTableSlot* input;
    Oid table;    // for tableoid
    List* steps;  // each a condition that must hold, and the values that the next one reads
    Relation target;
    List* checks;          // the target's, which only live rows must pass
    HeapTupleData formed;  // the last row, if that fitted into `room`
    PGAlignedBlock room;

    static Conversion* open(Oid table, TupleDesc columns, Relation target);
    void close();

    // Call one of these two. The first takes an expression for each of the target's columns. The
    // second takes SELECTs from one another, of which the innermost reads `source`, and the
    // outermost gives the row's ctid and then the target's columns.
    void use_values(List* expressions);
    void use_query(Query* query, Relation source);

    // Has live rows pass the target's valid checks that read any of `columns`, or with null all.
    void add_checks(const Bitmapset* columns);

    // The row for the target. It and whatever is allocated in memory() last until the next call.
    // Null for a past version that has no form in the new types; `error` then says why.
    HeapTuple convert(const Version& version, const char** error);
    MemoryContext memory() const { return state->es_per_tuple_exprcontext->ecxt_per_tuple_memory; }

private:
    TupleDesc add_step(List* expressions, Node* condition);
    TupleTableSlot* run_steps(const Version& version);
    void check(TupleTableSlot* row);
    HeapTuple form_row(const TupleTableSlot* values);
};

// Fails unless rows with the columns `given` fit the table.
void require_types(TupleDesc given, Relation target);

// A reference to a column of the old row; NULL if it is dropped.
Expr* column_value(TupleDesc columns, int index);

// Each expression as a value of the table's column in its position.
List* cast_to_columns(const List* values, Relation table, CoercionContext context);

}  // namespace snowflake
