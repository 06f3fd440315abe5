// Citus may have copied the statement that loads the library before any hook of ours was there, and
// may plan it without the server's planner. If a layout or old keys could matter to it, it is
// planned again from its text as it starts, or else refused. Few connections come to that, since
// most load the library at login: see sql/citus/load_at_login.sql.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

void replan_init();

// A call is being folded in a statement that our planner hook has not seen.
void note_unseen_call(Oid function);

// A plan has come through that hook.
void note_seen_plan(PlannedStmt* plan);

}  // namespace snowflake
