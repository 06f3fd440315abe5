// Gives tables other files. This is the one place that writes to pg_class.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Gives a table and its indexes new, empty files. Unlike TRUNCATE, it fires no trigger and tells no
// subscriber. The caller holds ACCESS EXCLUSIVE. The indexes are not built, which would sync each
// to disk, so using one is an error until the table is rewritten or exchanged.
void discard_rows(Relation table);

// As discard_rows(), for its TOAST table too.
void discard_storage(Relation table);

// As discard_storage(), and builds the indexes.
void renew_storage(Relation table);

// Exchanges the files of two indexes, or of two tables and, `with_toast`, their TOAST tables.
// `target` also takes the statistics of `copy`, whose file counts as new from then on.
void exchange_files(Oid target, Oid copy, bool with_toast = true);

// Gives a table's TOAST table the usual name, which must be free, and has it decoded again.
void name_toast_table(Oid table);

void lock_toast_table(Relation table, LOCKMODE mode);

// Lowers relfrozenxid, of the TOAST table too, for a table that is to take older row versions.
void admit_versions_since(Relation table, TransactionId oldest);

// A relation's pg_class.reloptions, or 0.
Datum options_of(Oid relation);

}  // namespace snowflake
