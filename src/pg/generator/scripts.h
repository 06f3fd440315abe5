// Keeps scripts over all sequences from affecting IDs. mark_page.h does most of that, by ignoring
// last_value. Here are the two things that it leaves: pg_upgrade of an earlier release's catalog,
// and the lock that ALTER SEQUENCE takes.
#pragma once

namespace snowflake {

void scripts_init();

}  // namespace snowflake
