// The locks around the mark. They are held only for an operation, and never requested under the
// generator's.
//
// The "mark lock" of core/generator/mark.h is a heavyweight lock on the sequence's page. The
// relation's lock would not do: whoever reads pg_sequences holds that until commit. But the
// relation is locked too, as nextval locks it, because ALTER SEQUENCE copies the tuple to a new
// file, and whatever is raised in the old one meanwhile would be lost.
#pragma once

#include "pg/base/problem.h"

namespace snowflake {

// Waits a second longer than snowflake.max_wait at most, then fails and names who is in the way.
Relation lock_mark(Oid sequence, LOCKMODE mode);

// Null if that would mean waiting.
Relation try_lock_mark(Oid sequence, LOCKMODE mode);

void unlock_mark(Relation sequence, LOCKMODE mode);

// Opens the sequence only to read it, which a standby may do too.
Relation open_mark(Oid sequence);

// What would keep the mark from being raised now.
Problem mark_problem(Oid sequence);

// The problem of a sequence that is missing, or no longer what the extension made.
Problem damaged_mark();

// Takes an AccessShareLock on _snowflake.spare_mark, with the same bound on the wait.
void lock_spare_mark(Oid table);

// Takes a RowExclusiveLock on _snowflake.reserved_ids, with the same bound on the wait.
void lock_reservations(Oid table);

}  // namespace snowflake
