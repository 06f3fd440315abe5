// The copy method's work tables. ../../../sql/migrate/copy/README.md says what each one holds.
//
// They are materialized views in _snowflake, members of the extension, with relrewrite set. So SQL
// cannot write to them, no publication lists them, pg_dump leaves them out, and logical decoding
// skips their changes. Yet they are WAL-logged, and survive a crash or a failover.
#pragma once

#include "pg/migrate/owner.h"
#include "pg/migrate/storage.h"

namespace snowflake {

bool is_work_table(Oid table);

// The work table _snowflake.<purpose>_<source>, or InvalidOid.
Oid find_work_table(const char* purpose, Oid source);

// Fails unless it exists and the caller owns it.
Relation open_work_table(const char* purpose, Oid source, LOCKMODE mode);

struct WorkTable {
    const char* purpose;
    Oid source;
    Oid owner;
    TupleDesc columns;
    char persistence;
    Oid tablespace;
    Datum options;        // as pg_class.reloptions, or 0
    Datum toast_options;  // likewise
};
Oid create_work_table(const WorkTable& table);

// Has an index neither read nor maintained until it is reindexed.
void mark_unbuilt(Oid index);

// Adds such an index.
Oid add_unbuilt_index(Oid table, IndexStmt* definition);

// Adds a unique index on one column, and builds it if asked to.
Oid add_key_index(Oid table, AttrNumber number, bool build);

// Like require_owner(), but a work table also yields to whoever now owns its source.
void require_owner_or_heir(Oid table);

void drop_work_table(Oid table);

// Autovacuum would hold a work table while the migration needs it.
Datum without_autovacuum(Datum options);

// The type of a copy's column where the table has a dropped one. It has no values.
Oid dropped_column_type();

}  // namespace snowflake
